"""A PostgreSQL primary with a synchronous standby, both on loopback, as the manual requires for failover."""

import shutil
import tempfile
from contextlib import contextmanager

from tests.postgres import Server


class Pair:
    """`url` names both servers, so a client finds whichever of them takes writes."""

    def __init__(self, primary, standby):
        self.primary = primary
        self.standby = standby
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (primary, standby))
        self.url = f"postgresql://sayso@{hosts}/postgres?target_session_attrs=read-write"

    def follow(self, apply_delay):
        """Make the standby a fresh copy of the primary, which then waits for it on every commit."""
        primary, standby = self.primary, self.standby
        shutil.rmtree(standby.folder / "data")
        standby.run("pg_basebackup", "--dbname", primary.url(), "-R", "--checkpoint=fast", "--no-sync")
        with open(standby.folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"port = {standby.port}\nrecovery_min_apply_delay = '{apply_delay}'\n")
        standby.start()
        self._wait_for_standby("*")

    def fail_over(self):
        """Crash the primary, and promote the standby."""
        self.primary.stop("immediate")
        self.primary, self.standby = self.standby, self.primary
        self.primary.run("pg_ctl", "--wait", "promote")
        self._wait_for_standby("")

    def _wait_for_standby(self, names):
        self.primary.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.primary.execute("ALTER SYSTEM SET synchronous_commit = 'remote_apply'")
        self.primary.execute("SELECT pg_reload_conf(), pg_sleep(0.2)")


@contextmanager
def replicated(apply_delay="2ms", fsync=False):
    with (
        tempfile.TemporaryDirectory(prefix="sayso-postgres-") as first,
        tempfile.TemporaryDirectory(prefix="sayso-postgres-") as second,
    ):
        pair = Pair(Server(first, fsync), Server(second, fsync))
        try:
            pair.primary.start()
            pair.follow(apply_delay)
            yield pair
        finally:
            for server in (pair.primary, pair.standby):
                if server.running:
                    server.stop()
