"""A private throwaway cluster on a Unix socket, which writes nothing outside its own folder."""

import os
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import psycopg
from psycopg.conninfo import make_conninfo

from pg_retention import builder
from pg_retention.errors import Failure
from pg_retention.installer import Installation

# It only names the socket file: nothing listens on TCP.
PORT = "5432"

# A process of its own that waits on a pipe, so that it cleans up even if we are killed.
_JANITOR = """
read -r verdict
[ "$verdict" = keep ] && exit
[ -e "$2/data/postmaster.pid" ] && "$1" stop -w -m immediate -D "$2/data"
rm -rf "$2"
"""

_SERVICE_OWNER = """
DROP ROLE renamer;
CREATE ROLE postgres LOGIN CREATEDB CREATEROLE REPLICATION IN ROLE pg_monitor, pg_signal_backend;
ALTER DATABASE postgres OWNER TO postgres;
ALTER DATABASE template1 OWNER TO postgres
"""


class Cluster:
    """A context manager: the server runs inside it, and is gone afterwards unless kept.

    The extension is available there, built from `sources`. pg_cron is preloaded where the
    installation has it, and lives in the database "postgres" unless `settings` name another.
    """

    root: Path
    superuser = "postgres"
    _programs: tuple[str, ...] = ("postgres", "initdb", "pg_ctl")

    def __init__(
        self,
        pg_config: str | None = None,
        settings: Mapping[str, str] | None = None,
        sources: Path = builder.SOURCES,
        needs_plpython: bool = True,
    ) -> None:
        self.installation = Installation.find(pg_config)
        self.bindir = self.installation.bindir
        self._needs_plpython = needs_plpython
        self._settings = dict(settings or {})
        self._sources = sources
        self._kept = False
        # initdb and postgres refuse to run as root.
        self._owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def __enter__(self) -> Self:
        self._require_server()
        with ExitStack() as stack:
            stack.enter_context(_exiting_on_signals())
            stack.enter_context(self._temporary_root())
            self._copy_installation()
            self._create_data()
            self.configure({**self._own_settings(), **self._settings})
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def log(self) -> Path:
        return self.root / "server.log"

    @property
    def extension_directory(self) -> Path:
        return self._private(self.installation.extension_directory)

    def dsn(self, database: str = "postgres", user: str = "postgres") -> str:
        # The empty hostaddr overrules PGHOSTADDR and service files, which would lead elsewhere.
        return make_conninfo(
            host=str(self.root), hostaddr="", port=PORT, dbname=database, user=user
        )

    def imitate_service(self) -> None:
        """Leave the role "postgres" only what a managed service gives its customer."""
        with psycopg.connect(self.dsn(), autocommit=True) as first:
            first.execute("CREATE ROLE renamer LOGIN SUPERUSER")
        with psycopg.connect(self.dsn(user="renamer"), autocommit=True) as renamer:
            renamer.execute("ALTER ROLE postgres RENAME TO provider")
        self.superuser = "provider"
        with psycopg.connect(self.dsn(user="provider"), autocommit=True) as provider:
            provider.execute(_SERVICE_OWNER)

    def keep(self) -> None:
        """Leave the server running after the context ends; `removal_command` ends it."""
        self._kept = True

    def psql_command(self, database: str = "postgres") -> str:
        where = ["-h", str(self.root), "-p", PORT, "-U", "postgres", database]
        return shlex.join([str(self.bindir / "psql"), *where])

    def removal_command(self) -> str:
        stop = [str(self.bindir / "pg_ctl"), "stop", "-D", str(self.data)]
        if self._owner:
            stop = ["runuser", "-u", self._owner.pw_name, "--", *stop]
        return f"{shlex.join(stop)} && rm -r {shlex.quote(str(self.root))}"

    def configure(self, settings: Mapping[str, str]) -> None:
        """Add to postgresql.conf, for the next start or reload."""
        with (self.data / "postgresql.conf").open("a", encoding="utf-8") as conf:
            for name, value in settings.items():
                escaped = value.replace("\\", "\\\\").replace("'", "''")
                conf.write(f"{name} = '{escaped}'\n")

    def start(self) -> None:
        self.run("pg_ctl", "start", "-w", "-D", str(self.data), "-l", str(self.log))

    def run(self, program: str, *arguments: str) -> None:
        """Run one of the server's programs as the cluster's owner."""
        process = self._spawn(
            [str(self._private(self.bindir) / program), *arguments], subprocess.PIPE
        )
        try:
            output, _ = process.communicate()
        finally:
            # If we are interrupted, a server that is still starting would escape the janitor.
            process.wait()
        if process.returncode:
            log = self.log.read_text(errors="replace") if self.log.exists() else ""
            details = [*output.splitlines(), *log.splitlines()[-5:]]
            raise Failure("\n  ".join([f"{program} failed in the throwaway cluster:", *details]))

    def _spawn(self, command: list[str], output: int) -> subprocess.Popen[str]:
        # A virtual environment on PATH, or PYTHONPATH, would lead the server's Python astray.
        environment = {"PATH": f"{self.bindir}:{os.defpath}", "LC_ALL": "C", "PYTHONUTF8": "1"}
        if "LD_LIBRARY_PATH" in os.environ:
            environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        return subprocess.Popen(
            command,
            user=self._owner and self._owner.pw_uid,
            group=self._owner and self._owner.pw_gid,
            extra_groups=self._owner and [],
            env=environment,
            cwd="/",
            # Out of reach of the terminal's Ctrl-C.
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def _require_server(self) -> None:
        if not (self.bindir / "postgres").exists():
            raise Failure(
                f"there is no PostgreSQL server in {self.bindir}",
                hint=f"Install postgresql-{self.installation.major_version},"
                " or name another pg_config with --pg-config or PG_CONFIG.",
            )
        if self._needs_plpython:
            self.installation.require_plpython()
        if self._owner is None:
            return
        for needed in (self.installation.sharedir, Path(tempfile.gettempdir())):
            if self._spawn(["test", "-x", str(needed)], subprocess.DEVNULL).wait():
                raise Failure(
                    f'under root the server runs as "nobody", who cannot enter {needed}',
                    hint="Run this as an ordinary user, or keep PostgreSQL and TMPDIR"
                    " where every user can reach them.",
                )

    @contextmanager
    def _temporary_root(self) -> Iterator[None]:
        # Mode 0700, which is what makes trust authentication on the socket safe.
        self.root = Path(tempfile.mkdtemp(prefix="pg_retention_"))
        self._give_to_owner(self.root)
        janitor = self._spawn(
            ["sh", "-c", _JANITOR, "janitor", str(self.bindir / "pg_ctl"), str(self.root)],
            subprocess.DEVNULL,
        )
        try:
            yield
        finally:
            janitor.communicate("keep\n" if self._kept else "remove\n")
            if not self._kept:
                # Folders that root made there since are beyond the janitor.
                shutil.rmtree(self.root, ignore_errors=True)

    def _give_to_owner(self, path: Path) -> None:
        if self._owner:
            os.chown(path, self._owner.pw_uid, self._owner.pw_gid, follow_symlinks=False)

    def _own_settings(self) -> dict[str, str]:
        settings = {
            "listen_addresses": "",
            "unix_socket_directories": str(self.root),
            "port": PORT,
        }
        if self.installation.has_extension("pg_cron"):
            settings["cron.host"] = str(self.root)
            settings["shared_preload_libraries"] = "pg_cron"
        return settings

    def _create_data(self) -> None:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        self.run("initdb", "-D", str(self.data), "--no-sync", *options)

    def _private(self, path: Path) -> Path:
        return self.root / "install" / path.relative_to("/")

    def _copy_installation(self) -> None:
        """The server finds its files relative to its binary, so a copy of that looks here."""
        installation = self.installation
        self._private(self.bindir).mkdir(parents=True)
        for program in self._programs:
            shutil.copy(self.bindir / program, self._private(self.bindir))
        if (self.bindir.parent / "conda-meta").is_dir():
            _repoint_conda_binary(
                self._private(self.bindir) / "postgres",
                installation.sharedir,
                self._private(installation.sharedir),
            )
        self.extension_directory.mkdir(parents=True)
        self._private(installation.pkglibdir).parent.mkdir(parents=True, exist_ok=True)
        for path in (
            installation.pkglibdir,
            *installation.sharedir.iterdir(),
            *installation.extension_directory.iterdir(),
        ):
            # A pg_retention that is installed on this machine must not show through.
            if not self._private(path).exists() and not path.name.startswith("pg_retention"):
                self._private(path).symlink_to(path)
        builder.write_extension(self.extension_directory, self._sources)
        for path in self.root.rglob("*"):
            self._give_to_owner(path)


def _repoint_conda_binary(binary: Path, old: Path, new: Path) -> None:
    """Conda's builds do not relocate; they hold a padded path that conda overwrites, as we do."""
    padded = bytes(old).ljust(len(bytes(new)) + 1, b"\0")
    binary.write_bytes(binary.read_bytes().replace(padded, bytes(new) + b"\0"))


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C, so that the server is gone before we are."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, lambda received, _: sys.exit(128 + received))
                    stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
