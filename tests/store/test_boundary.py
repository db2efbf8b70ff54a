"""All SQL is in `jorel.store`. import-linter checks the imports, but cannot see a statement given to a transaction."""

import ast
import inspect
from pathlib import Path

import jorel
from jorel.store.db.connections import Transaction

PACKAGE = Path(jorel.__file__).parent
QUERY_METHODS = {
    name
    for name, method in inspect.getmembers(Transaction, inspect.isfunction)
    if any("statement" in parameter for parameter in inspect.signature(method).parameters)
}


def lines_with_queries(path):
    """Other types have a `write` or a `value` too, so a transaction is known by its name, or a query by its text."""
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Attribute(owner, method) if ast.unparse(owner).lower().endswith(("tx", "transaction")):
                pass
            case ast.Call(ast.Attribute(_, method), [ast.Constant(str()) | ast.JoinedStr(), *_]):
                pass
            case _:
                continue
        if method in QUERY_METHODS:
            yield node.lineno


def test_only_the_store_runs_statements():
    queries = {(path.relative_to(PACKAGE), line) for path in PACKAGE.rglob("*.py") for line in lines_with_queries(path)}
    outside = sorted(f"{path}:{line}" for path, line in queries if path.parts[0] != "store")
    assert queries  # the search does find the store's own
    assert outside == []
