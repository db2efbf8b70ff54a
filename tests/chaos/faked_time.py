"""Runs `jorel` under libfaketime, which in version 0.9.10 makes every `time.sleep` fail."""

import select
import time

from jorel.cli import main

time.sleep = lambda seconds: select.select([], [], [], seconds)
main()
