"""A private PostgreSQL server on loopback."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from .server import until  # relative, because a benchmark imports this file too

POOLER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def programs():
    """The folder with initdb, which Debian keeps off the path. None if there is none."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in installed), default=None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _signal(backends, number):
    for (pid,) in backends:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Postgres:
    """Unless `durable`, it never waits for the disk. It still outlives a `crash` of its own."""

    def __init__(self, durable=True):
        self._durable = durable

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="demur-postgres-"))
        # It refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._numbers = itertools.count()
        self._run("initdb", "--auth=trust", "--username=demur", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        if not self._durable:
            options += " -c fsync=off"
        self._run("pg_ctl", "start", "-o", options, "-l", self._folder / "log")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        """Its URL."""
        server, name = f"postgresql://demur@127.0.0.1:{self.port}", f"d{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextlib.contextmanager
    def frozen(self, url):
        """Stops the backends that serve this database now. New connections work."""
        with psycopg.connect(url) as connection:
            backends = connection.execute(
                "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
                "AND pid != pg_backend_pid() AND backend_type = 'client backend'"
            ).fetchall()
        assert backends
        try:
            _signal(backends, signal.SIGSTOP)
            yield
        finally:
            _signal(backends, signal.SIGCONT)

    @contextlib.contextmanager
    def pooled(self, url):
        """The database's URL through PgBouncer in transaction mode."""
        port = free_port()
        settings = self._folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=demur\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([POOLER, "-q", settings], user=self._user, cwd="/") as pooler:
            try:
                until(lambda: listens(port))
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    @contextlib.contextmanager
    def held_back(self, url, slot):
        """By a query on a real standby with hot_standby_feedback, with or without a slot."""
        port = free_port()
        copying = ["-d", url, "--write-recovery-conf", "--no-sync", "-c", "fast"]
        if slot:
            copying += ["--create-slot", "--slot=standby"]
        self._run("pg_basebackup", *copying, folder="standby")
        options = f"-p {port} -h 127.0.0.1 -k '' -c hot_standby_feedback=on"
        options += " -c wal_receiver_status_interval=1"
        self._run("pg_ctl", "start", "-o", options, "-l", self._folder / "log2", folder="standby")
        holding = "SELECT xmin FROM pg_replication_slots UNION "
        holding += "SELECT backend_xmin FROM pg_stat_replication"
        with psycopg.connect(url, autocommit=True) as primary:
            try:
                with psycopg.connect(url.replace(f":{self.port}/", f":{port}/")) as reader:
                    reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
                    until(lambda: any(xmin for (xmin,) in primary.execute(holding)))
                    yield
            finally:
                self._run("pg_ctl", "stop", "--mode=immediate", folder="standby")
                shutil.rmtree(self._folder / "standby")
                until(lambda: not primary.execute("SELECT FROM pg_stat_replication").rowcount)
                primary.execute(
                    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"
                )

    def _run(self, program, *arguments, check=True, folder="data"):
        command = [programs() / program, "-D", self._folder / folder, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=check, stdout=subprocess.DEVNULL)
