"""A real PostgreSQL server on loopback, and fixtures that run a test against both stores."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

import pytest

from sayso import TrustError
from sayso.ledger.sealer import _every_sealer
from tests.support import require


def programs():
    """The folder with `initdb` in it. Debian keeps it off the path."""
    found = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def finish_sealing(location_ending):
    """Stop the sealers of guards that a test left open, which would go on trying a dropped database."""
    for sealer in list(_every_sealer()):
        if sealer.store.location.endswith(location_ending):
            with suppress(TrustError):  # some tests damage the ledger
                sealer.finish()
            sealer.store.close()


class Server:
    def __init__(self, folder, fsync):
        self.folder = Path(folder)
        self._names = itertools.count()
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL will not run as root
        if self._user:
            shutil.chown(folder, "nobody")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.run("initdb", "--auth=trust", "--username=sayso", "--no-sync", "--encoding=UTF8", "--locale=C")
        with open(self.folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nfsync = {fsync}\n")
            settings.write("unix_socket_directories = ''\n")

    def run(self, program, *arguments):
        command = [programs() / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr

    @property
    def running(self):
        return (self.folder / "data" / "postmaster.pid").exists()

    def start(self):
        self.run("pg_ctl", "--wait", "--log", self.folder / "log", "start")

    def stop(self, mode="immediate"):
        """`immediate` is a crash, and `fast` an orderly shutdown."""
        self.run("pg_ctl", "--wait", "--mode", mode, "stop")

    def url(self, database="postgres"):
        return f"postgresql://sayso@127.0.0.1:{self.port}/{database}"

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    @contextmanager
    def database(self):
        """A fresh database that sorts text by a language's rules, as most real ones do."""
        name = f"test{next(self._names)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
        try:
            yield self.url(name)
        finally:
            if not self.running:
                self.start()
            finish_sealing(f":{self.port}/{name}")
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def serving(fsync=False):
    # Not under pytest's own folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="sayso-postgres-") as folder:
        server = Server(folder, fsync)
        server.start()
        try:
            yield server
        finally:
            if server.running:
                server.stop()


@pytest.fixture(scope="session")
def postgres():
    """The server. Under xdist each worker has its own, so a test may stop it."""
    require(programs(), "PostgreSQL")
    with serving() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, home, monkeypatch):
    """The name of the store that guards and commands use in this test. Ask for it before making a guard."""
    if request.param == "postgres":
        monkeypatch.setenv("SAYSO_LEDGER", request.getfixturevalue("postgres_url"))
    return request.param
