#!/bin/sh
# Installs Chromium and Firefox for the page's tests, where that takes no password. A missing one's tests are skipped.
set -eu

from_debian() {
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" = 0 ]; then sudo=; elif sudo -n true 2>/dev/null; then sudo="sudo -n"; else return 1; fi
    echo "Installing Debian's $1"
    $sudo apt-get update -qq &&
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1" >/dev/null
}

# Takes the package's name, and then other names that its program may have.
provide() {
    for name in "$@"; do command -v "$name" >/dev/null && return; done
    from_debian "$1" || echo "$1 is not on PATH, so the page's tests in it will be skipped." >&2
}

provide chromium chromium-browser google-chrome
provide firefox-esr firefox
