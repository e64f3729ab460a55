"""A real PostgreSQL server of the tests' own."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg
import pytest

from tests.support.needs import lacking


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class PostgresServer:
    """It asks for a password, as a real one would. `prefix` runs it elsewhere, as in a network namespace."""

    PASSWORD = "not-on-a-command-line"

    def __init__(self, host="127.0.0.1", prefix=(), parent=None):
        found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
        self.programs = Path(found or lacking("a PostgreSQL server")).parent
        self.host, self.port, self._prefix = host, free_port(), list(prefix)
        self._databases = count()
        self.folder = Path(tempfile.mkdtemp(prefix="treadle-pg-", dir=parent))
        (self.folder / "password").write_text(self.PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self._prefix += ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        self._run("initdb", "-U", "treadle", "--pwfile=password", "--auth-local=trust", "--auth-host=md5", "--no-sync")
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write("min_wal_size = 32MB\nmax_wal_size = 64MB\n")
        with (self.folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet md5\n")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h {self.host} -p {self.port} -k {self.folder}")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    @property
    def is_running(self):
        return (self.folder / "data/postmaster.pid").exists()

    def connect(self, database="postgres"):
        return psycopg.connect(host=str(self.folder), port=self.port, user="treadle", dbname=database, autocommit=True)

    def new_database(self, options=""):
        """Its URL, without the password."""
        name = f"cluster{next(self._databases)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"postgresql://treadle@{self.host}:{self.port}/{name}"

    def close(self):
        if self.is_running:
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [*self._prefix, self.programs / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.close()
