#!/bin/sh
# Installs the peers, apart from Jor-El's own packages. The Node ones need Node 26 or later, and BullMQ needs Redis.
set -eu
cd "$(dirname "$0")"
home=$(cd ../.. && pwd)/.jorel/peers
mkdir -p "$home"
cp ./*.mjs ./*.py package.json "$home"
cat package.json requirements.in | cmp -s - "$home/installed" && exit
../../.venv/bin/uv venv --quiet --allow-existing --python ../../.venv/bin/python "$home/venv"
../../.venv/bin/uv pip install --quiet --compile-bytecode --python "$home/venv" --requirements requirements.in

# fetch FOLDER PACKAGE WHAT
fetch() {
    command -v micromamba >/dev/null || { echo "The peers need $3, or micromamba to fetch it." >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$home/$1" --channel conda-forge "$2"
}
PATH=$home/node/bin:$home/redis/bin:$PATH
node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null || fetch node nodejs=26 "Node 26 or later"
command -v redis-server >/dev/null || fetch redis redis-server=8 redis-server
(cd "$home" && npm install --silent --no-audit --no-fund)
cat package.json requirements.in >"$home/installed"
