"""A real `jorel run` process."""

import asyncio
import json
import os
import signal
import subprocess
import sys

from tests.support.waiting import until


class Replica:
    def __init__(self, log, variables, module=("jorel",)):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *module, "run"],
                cwd=log.parent,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._log.read_text()

    @property
    def running(self):
        return self.process.poll() is None

    def logs(self, text=""):
        """The log's entries whose message holds `text`."""
        entries = (json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{"))
        return [entry for entry in entries if text in entry["message"]]

    async def logged(self, text, times=1):
        await until(lambda: len(self.logs(text)) >= times or not self.running, 60)
        assert len(self.logs(text)) >= times, f"the replica ended before it logged {text!r}:\n{self.output}"

    async def exited(self):
        await until(lambda: not self.running)
        return self.process.returncode

    async def stop(self):
        """SIGTERM, which must end it cleanly within 10 s."""
        self.process.terminate()
        await asyncio.to_thread(self.process.wait, 10)
        assert self.process.returncode == 0, self.output

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
