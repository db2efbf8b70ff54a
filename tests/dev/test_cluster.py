import os
import signal
import subprocess
import sys

import psycopg
import pytest

from jorel.dev.cluster import Cluster
from jorel.errors import JorelError


def ask(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchall()


def test_commits_outlive_every_kind_of_stop_in_an_awkward_folder(tmp_path):
    closed = tmp_path / "closed to others"
    closed.mkdir(0o700)
    folder = closed / ("é" * 100) / "it's $HOME"
    with Cluster(folder) as cluster:
        url = cluster.url
        with psycopg.connect(url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
        cluster.crash()
        cluster.start()
        assert ask(url, "TABLE kept") == [(7,)]
        os.kill(cluster.pid, signal.SIGKILL)

    # An owner that dies leaves its Postgres running.
    owner = "import os, sys, pathlib, jorel.dev.cluster as c; c.Cluster(pathlib.Path(sys.argv[1])).start(); os._exit(0)"
    subprocess.run([sys.executable, "-c", owner, folder], check=True)
    with Cluster(folder) as cluster:
        assert ask(cluster.printable_url, "TABLE kept") == [(7,)]
    with pytest.raises(psycopg.OperationalError):
        ask(url, "SELECT 1")


def test_a_second_owner_is_refused_and_disturbs_nothing(cluster):
    pid = cluster.pid
    with pytest.raises(JorelError, match="in use by another"):
        Cluster(cluster.folder).start()
    assert cluster.pid == pid


def test_it_is_durable_and_closed_to_others(cluster):
    settings = "SELECT current_setting('fsync'), current_setting('listen_addresses')"
    assert ask(cluster.url, settings) == [("on", "127.0.0.1")]
    with pytest.raises(psycopg.OperationalError, match="password"):
        ask(f"postgresql://jorel@127.0.0.1:{cluster.port}/postgres", "SELECT 1")
    assert (cluster.folder / "pgpass").stat().st_mode & 0o077 == 0


def test_each_test_gets_an_empty_database(database_url):
    assert ask(database_url, "SELECT current_database()")[0][0].startswith("jorel_test_")
    assert ask(database_url, "SELECT relname FROM pg_stat_user_tables") == []
