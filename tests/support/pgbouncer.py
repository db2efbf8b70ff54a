"""PgBouncer in transaction mode, in front of a server's every database."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from jorel.dev.cluster import free_port


@contextlib.contextmanager
def pgbouncer(url):
    """Yields the URL of the same database through it. Skips the test where it is not installed."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    given, port = psycopg.conninfo.conninfo_to_dict(url), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{given["user"]}" "{given.get("password", "")}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host={given['host']} port={given.get('port', 5432)}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\nmax_client_conn = 300\n"
            f"auth_user = {given['user']}\n"  # to look up the roles that tests create
        )
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        process = subprocess.Popen([program, "--quiet", folder / "ini"], user=user)
        try:
            pooled = f"postgresql://{given['user']}:{given.get('password', '')}@127.0.0.1:{port}/{given['dbname']}"
            for _ in range(200):
                with contextlib.suppress(psycopg.OperationalError), psycopg.connect(pooled):
                    break
                time.sleep(0.05)
            yield pooled
        finally:
            process.kill()
            process.wait()
