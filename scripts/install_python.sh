#!/bin/sh
# Creates .venv with jorel in it, editable, and the pinned dependencies. PYTHON chooses the interpreter.
set -eu
cd "$(dirname "$0")/.."

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.14}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Jor-El needs Python 3.11 or later. Install it, or name it: make install PYTHON=/path/to/python" >&2
    return 1
}

echo "Installing Jor-El and its dependencies in .venv"
uv=$(PATH=".venv/bin:$PATH" command -v uv || true)
if [ ! -x .venv/bin/python ]; then
    python=$(find_python)
    "$python" -m venv --without-pip .venv
fi
if [ -n "$uv" ]; then
    exec "$uv" pip install --compile-bytecode --quiet --python .venv --requirements requirements-dev.txt --editable '.[dev]'
fi
if ! .venv/bin/python -m ensurepip >/dev/null 2>&1; then
    echo "This Python comes without pip. Run this, then try again: sudo apt-get install python3-venv" >&2
    exit 1
fi
exec .venv/bin/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt --editable '.[dev]'
