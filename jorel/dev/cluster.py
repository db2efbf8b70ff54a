"""A private Postgres cluster: on loopback, behind a password, with fsync on, and kept in one folder between runs."""

import contextlib
import os
import pwd
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Self
from urllib.parse import quote

import psycopg

from jorel.dev.locks import try_lock, write_private
from jorel.dev.programs import find_programs
from jorel.errors import JorelError

_ROLE = "jorel"
_PATIENCE_SECONDS = 60
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",  # a socket's path may not pass 107 bytes, and the folder's may
    "max_connections": "200",
    "shared_buffers": "256MB",
    "max_wal_size": "2GB",
}


def free_port(preferred: int | None = None) -> int:
    """A loopback port below the range that outgoing connections take, so it is still free after a restart."""
    ports = random.SystemRandom().sample(range(15_000, 32_000), 100)
    for port in [preferred, *ports] if preferred else ports:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return port
    raise JorelError("found no free port on 127.0.0.1")


class Cluster:
    """Postgres as a child process. `with Cluster(folder)` starts and stops it; it may be started again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.port = 0
        self._data = self.folder / "data"
        self._log = self.folder / "log"
        self._passfile = self.folder / "pgpass"
        self._account = _stand_in(self._data) if os.geteuid() == 0 else None
        self._claim: int | None = None
        self._server: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        password = self._passfile.read_text().strip().rpartition(":")[2]
        return f"postgresql://{_ROLE}:{password}@127.0.0.1:{self.port}/postgres"

    @property
    def printable_url(self) -> str:
        """Names the password's file in place of the password."""
        return f"postgresql://{_ROLE}@127.0.0.1:{self.port}/postgres?passfile={quote(str(self._passfile))}"

    def is_named_by(self, url: str) -> bool:
        return url.endswith(f"?passfile={quote(str(self._passfile))}")

    @property
    def pid(self) -> int:
        return int((self._data / "postmaster.pid").read_text().partition("\n")[0])

    def start(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if (claim := try_lock(self.folder)) is None:
            raise JorelError(f"the Postgres in {self.folder} is in use by another `jorel dev`")
        self._claim = claim
        try:
            if not self._data.exists():
                self._create()
            self._launch()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """End without a checkpoint, so that the next start recovers from the write-ahead log."""
        self._end(signal.SIGQUIT)

    def _end(self, how: signal.Signals) -> None:
        if self._server:
            self._server.send_signal(how)
            self._server.wait()
            self._server = None
        if self._claim is not None:
            os.close(self._claim)
            self._claim = None

    def _create(self) -> None:
        # Made aside and then renamed, so that an interrupted first run leaves no half-made cluster.
        staging, password = self.folder / "staging", secrets.token_hex(16)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(0o700)
        write_private(self._passfile, f"*:*:*:{_ROLE}:{password}\n")
        write_private(staging / "password", password)
        if self._account:
            for path in (staging, staging / "password"):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        descriptor = os.open(staging, os.O_RDONLY)
        place = self._reachable(staging, descriptor)
        options = [f"--username={_ROLE}", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        command = [str(find_programs() / "initdb"), f"--pgdata={place}/data", f"--pwfile={place}/password", *options]
        if self._spawn(command, descriptor).wait():
            raise self._failure("could not create its data")
        (staging / "data").rename(self._data)
        shutil.rmtree(staging)

    def _launch(self) -> None:
        programs = find_programs(int((self._data / "PG_VERSION").read_text()))
        descriptor = self._take_data()
        last_port = self.folder / "port"
        self.port = free_port(int(last_port.read_text() or 0) if last_port.exists() else None)
        last_port.write_text(str(self.port))
        settings = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        place = self._reachable(self._data, descriptor)
        self._server = self._spawn(
            [str(programs / "postgres"), "-D", place, "-p", str(self.port), *settings], descriptor
        )
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while self._server.poll() is None and time.monotonic() < give_up:
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=2):
                return
            time.sleep(0.05)
        raise self._failure("did not start")

    def _take_data(self) -> int:
        """Lock the data. Every Postgres process inherits this lock, so getting it proves that none is left."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        if (descriptor := try_lock(self._data)) is None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                os.kill(self.pid, signal.SIGINT)  # it outlived a killed owner
        while descriptor is None:
            if time.monotonic() > give_up:
                raise JorelError(f"an earlier Postgres still runs in {self._data} and does not stop")
            time.sleep(0.05)
            descriptor = try_lock(self._data)
        (self._data / "postmaster.pid").unlink(missing_ok=True)  # its process id may be another program's by now
        return descriptor

    def _reachable(self, folder: Path, descriptor: int) -> str:
        """Root's stand-in may be barred from the folders above (/root), but not from an inherited descriptor."""
        return f"/proc/self/fd/{descriptor}" if self._account and sys.platform == "linux" else str(folder)

    def _spawn(self, command: list[str], descriptor: int) -> subprocess.Popen[bytes]:
        """Hands `descriptor` over to the child."""
        account = self._account
        try:
            with self._log.open("wb") as log:
                return subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=os.environ | {"LC_ALL": "C"},
                    pass_fds=[descriptor],
                    start_new_session=True,  # Ctrl-C must not stop the database before the replica that uses it
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=[] if account else None,
                )
        except OSError as error:
            who = f" as {account.pw_name}" if account else ""
            raise JorelError(f"cannot run {command[0]}{who}: {error.strerror}") from None
        finally:
            os.close(descriptor)

    def _failure(self, what: str) -> JorelError:
        lines = self._log.read_text(errors="replace").splitlines()
        cause = next((line for line in lines if "FATAL" in line or "error" in line), "no cause given")
        return JorelError(f"the private Postgres {what}: {cause} (see {self._log})")


def _stand_in(data: Path) -> pwd.struct_passwd:
    """Postgres refuses to run as root, and as anyone but its data's owner."""
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(data.stat().st_uid) if data.exists() else pwd.getpwnam("postgres")
    return pwd.getpwnam("nobody")
