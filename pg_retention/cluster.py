"""A private throwaway cluster on a Unix socket, which writes nothing outside its own folder."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from psycopg.conninfo import make_conninfo

from pg_retention import builder


class Cluster:
    def __init__(
        self,
        pg_config: str = "pg_config",
        settings: Mapping[str, str] | None = None,
        sources: Path = builder.SOURCES,
    ) -> None:
        asked = [pg_config, "--bindir", "--sharedir", "--pkglibdir"]
        self.bindir, self._share, self._lib = map(
            Path, subprocess.check_output(asked, text=True).splitlines()
        )
        self.root = Path(tempfile.mkdtemp(prefix="pg_retention_"))
        self.data = self.root / "data"
        self.log = self.root / "server.log"
        self._settings = {
            "listen_addresses": "",
            "unix_socket_directories": str(self.root),
            "port": "5432",
            **(settings or {}),
        }
        self._sources = sources
        # initdb and postgres refuse to run as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def __enter__(self) -> Self:
        try:
            self._copy_installation()
            self.run(
                "initdb",
                "-D",
                str(self.data),
                "-U",
                "postgres",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "-N",
            )
            with (self.data / "postgresql.conf").open("a") as conf:
                conf.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.root)

    def dsn(self, database: str = "postgres", user: str = "postgres") -> str:
        return make_conninfo(host=str(self.root), port=5432, dbname=database, user=user)

    def start(self) -> None:
        self.run("pg_ctl", "start", "-w", "-D", str(self.data), "-l", str(self.log))

    def stop(self, mode: str = "fast") -> None:
        self.run("pg_ctl", "stop", "-w", "-D", str(self.data), "-m", mode)

    def run(self, program: str, *arguments: str) -> None:
        """Run one of the server's programs as the cluster's owner."""
        subprocess.run(
            [self._private(self.bindir) / program, *arguments],
            user=self._user and self._user.pw_uid,
            group=self._user and self._user.pw_gid,
            cwd=self.root,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    @property
    def extension_directory(self) -> Path:
        return self._private(self._share) / "extension"

    def _private(self, path: Path) -> Path:
        return self.root / "install" / path.relative_to("/")

    def _copy_installation(self) -> None:
        """The server finds its files relative to its binary, so a copy of that looks here."""
        self._private(self.bindir).mkdir(parents=True)
        for program in ("postgres", "initdb", "pg_ctl", "pg_basebackup"):
            shutil.copy(self.bindir / program, self._private(self.bindir))
        shutil.copytree(self._share, self._private(self._share), copy_function=os.symlink)
        self._private(self._lib).parent.mkdir(parents=True, exist_ok=True)
        self._private(self._lib).symlink_to(self._lib)
        for name, content in builder.extension_files(self._sources).items():
            (self.extension_directory / name).unlink(missing_ok=True)
            (self.extension_directory / name).write_text(content, encoding="utf-8")
        if self._user:
            os.chown(self.root, self._user.pw_uid, self._user.pw_gid)
