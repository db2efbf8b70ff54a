#!/bin/sh
# Creates .venv with jorel in it, editable, and the pinned dependencies. PYTHON chooses the interpreter.
set -eu
cd "$(dirname "$0")/.."

version=$(cat .python-version)

is_right() {
    [ "$("$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" = "$version" ]
}

find_python() {
    for python in ${PYTHON:-python$version python3}; do
        if is_right "$python"; then
            echo "$python"
            return
        fi
    done
    echo "Jor-El needs Python $version. Install it, as \`uv python install\` does, or name it: make install PYTHON=/path/to/python" >&2
    return 1
}

echo "Installing Jor-El and its dependencies in .venv"
if ! is_right .venv/bin/python; then
    python=$(find_python)
    "$python" -m venv --clear --without-pip .venv
fi
uv=$(PATH=".venv/bin:$PATH" command -v uv || true)
if [ -n "$uv" ]; then
    exec "$uv" pip install --compile-bytecode --quiet --python .venv --requirements requirements-dev.txt --editable '.[dev]'
fi
if ! .venv/bin/python -m ensurepip >/dev/null 2>&1; then
    echo "This Python comes without pip. Run this, then try again: sudo apt-get install python3-venv" >&2
    exit 1
fi
exec .venv/bin/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt --editable '.[dev]'
