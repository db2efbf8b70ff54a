#!/bin/sh
# Installs Chromium for the page's tests, where that takes no password. Without it those tests are skipped.
set -eu

for name in chromium chromium-browser google-chrome; do command -v "$name" >/dev/null && exit; done

from_debian() {
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" = 0 ]; then sudo=; elif sudo -n true 2>/dev/null; then sudo="sudo -n"; else return 1; fi
    echo "Installing Debian's build of Chromium"
    $sudo apt-get update -qq &&
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null
}

from_debian || echo "Chromium is not on PATH, so the page's tests will be skipped." >&2
