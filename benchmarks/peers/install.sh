#!/bin/sh
# Installs the peers, apart from Jor-El's own packages. The Node ones need Node 22 or later.
set -eu
cd "$(dirname "$0")"
home=$(cd ../.. && pwd)/.jorel/peers
mkdir -p "$home"
cp ./*.mjs ./*.py package.json "$home"
cat package.json requirements.in | cmp -s - "$home/installed" && exit
../../.venv/bin/uv venv --quiet --allow-existing --python ../../.venv/bin/python "$home/venv"
../../.venv/bin/uv pip install --quiet --compile-bytecode --python "$home/venv" --requirements requirements.in
PATH=$home/node/bin:$PATH
if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
    command -v micromamba >/dev/null || { echo "The peers need Node 22 or later, or micromamba to fetch it." >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$home/node" --channel conda-forge nodejs=24
fi
(cd "$home" && npm install --silent --no-audit --no-fund)
cat package.json requirements.in >"$home/installed"
