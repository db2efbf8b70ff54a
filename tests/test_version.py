import tomllib
from pathlib import Path

from tests.support.commands import jorel


async def test_the_command_says_its_version(tmp_path):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    result = await jorel("--version", cwd=tmp_path)
    assert (result.code, result.out, result.err) == (0, f"jorel {project['version']}\n", "")
