"""A real PostgreSQL server in a temporary directory, reachable only through a Unix socket there."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from jitai.store import Database


def find_bin_directory():
    """Return the directory of PostgreSQL's programs, which Debian keeps off the PATH, or None."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return initdb_path and Path(initdb_path).resolve().parent


class PostgresqlServer:
    """A PostgreSQL cluster that is initialised in `directory`."""

    def __init__(self, directory):
        self.directory, self.database_counter = directory, count()
        self.user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(directory, self.user)
        self._run_program(
            "initdb", "--no-sync", "--auth=trust", "--username=jitai", "-E", "UTF8", "--locale=C"
        )
        # A zone far from UTC exposes any query that depends on the server's time zone.
        with (directory / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = ''\nunix_socket_directories = '{directory}'\n"
                "fsync = off\ntimezone = 'Pacific/Chatham'\n"
            )

    def _run_program(self, program, *arguments):
        command = [find_bin_directory() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.directory, user=self.user, check=True, capture_output=True)

    def control(self, action, mode="fast"):
        """Run `pg_ctl` with `action`. Stopping in the mode `immediate` simulates a crash."""
        self._run_program("pg_ctl", action, "--log=log", f"--mode={mode}", "--timeout=120")

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def url(self, name):
        return f"postgresql://jitai@/{name}?host={self.directory}"

    @contextmanager
    def database(self, template="template0"):
        """Create a temporary database and yield its URL. The template `migrated` has the schema."""
        name = f"test_{next(self.database_counter)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield self.url(name)
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def run_server():
    """Start a temporary server with a `migrated` template database, and yield it."""
    with tempfile.TemporaryDirectory(prefix="jitai-") as directory:
        server = PostgresqlServer(Path(directory))
        server.control("start")
        try:
            server.execute("CREATE DATABASE migrated")
            with Database(server.url("migrated"), create=True):
                pass
            yield server
        finally:
            server.control("stop")
