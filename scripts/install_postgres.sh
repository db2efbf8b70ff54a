#!/bin/sh
# Installs Postgres's programs if they are missing, or prints the command that will. It never asks for a password.
set -eu
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }
installed() { .venv/bin/python -m jorel.dev.programs >/dev/null 2>&1; }

from_debian() {
    has apt-get || return 1
    if [ "$(id -u)" = 0 ]; then sudo=; elif sudo -n true 2>/dev/null; then sudo="sudo -n"; else return 1; fi
    echo "Installing Debian's build of Postgres"
    $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y postgresql >/dev/null
}

from_conda_forge() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    # Root runs Postgres as another user, who may not be let into this folder.
    if [ "$(id -u)" = 0 ]; then prefix=/opt/jorel-postgres; else prefix=$PWD/.venv/conda; fi
    echo "Installing conda-forge's build of Postgres in $prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge 'postgresql>=14' &&
        ln -sfn "$prefix" .venv/postgres
}

installed && exit
from_debian && installed && exit
from_conda_forge && installed && exit

if has brew; then
    command="brew install postgresql@17"
elif has dnf; then
    command="sudo dnf install postgresql-server"
elif has pacman; then
    command="sudo pacman -S postgresql"
else
    command="sudo apt-get install postgresql"
fi
echo "Postgres 14 or later is not installed. Run this, then try again: $command" >&2
# Someone with a server of their own can go on without the programs.
[ -n "${JOR_EL_POSTGRES_URL:-}${JOR_EL_POSTGRES_TEST_URL:-}" ]
