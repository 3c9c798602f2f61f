"""Find a PostgreSQL installation through pg_config, and put the extension's files into it."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pg_retention import builder
from pg_retention.errors import Failure

OLDEST_SERVER = 15


@dataclass(frozen=True)
class Installation:
    bindir: Path
    sharedir: Path
    pkglibdir: Path
    major_version: int

    @classmethod
    def find(cls, pg_config: str | None = None) -> Self:
        """Ask the given pg_config, or else $PG_CONFIG, or else the one on PATH."""
        program = pg_config or os.environ.get("PG_CONFIG") or "pg_config"
        asked = [program, "--bindir", "--sharedir", "--pkglibdir", "--version"]
        try:
            answer = subprocess.run(asked, capture_output=True, text=True, check=True).stdout
            bindir, sharedir, pkglibdir, version = answer.splitlines()
            (major,) = map(int, re.findall(r"^PostgreSQL (\d+)", version))
        except (OSError, subprocess.CalledProcessError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is no working pg_config"
            raise Failure(
                f'could not run "{program}": {cause}',
                hint="Install PostgreSQL, or name its pg_config with --pg-config or PG_CONFIG.",
            ) from None
        if major < OLDEST_SERVER:
            raise Failure(
                f'"{program}" belongs to {version}, and pg_retention needs'
                f" {OLDEST_SERVER} or later",
                hint="Name another server's pg_config with --pg-config or PG_CONFIG.",
            )
        return cls(Path(bindir), Path(sharedir), Path(pkglibdir), major)

    @property
    def extension_directory(self) -> Path:
        return self.sharedir / "extension"

    def has_extension(self, name: str) -> bool:
        return (self.extension_directory / f"{name}.control").exists()

    def require_plpython(self) -> None:
        if not self.has_extension("plpython3u"):
            raise Failure(
                f"the PostgreSQL in {self.bindir} has no plpython3u, which pg_retention needs",
                hint=f"Install postgresql-plpython3-{self.major_version} (Debian, Ubuntu),"
                f" postgresql{self.major_version}-plpython3 (RPM)"
                " or postgresql-plpython (conda-forge).",
            )


def install(pg_config: str | None = None, destdir: str | Path | None = None) -> list[Path]:
    """Write the extension's files, under `destdir` if given, and return their paths."""
    installation = Installation.find(pg_config)
    directory = installation.extension_directory
    if destdir:
        # Staged for a package: the machine that will run it is not this one.
        directory = Path(destdir) / directory.relative_to(directory.anchor)
    else:
        installation.require_plpython()
    try:
        return builder.write_extension(directory)
    except OSError as error:
        raise Failure(
            f"could not write to {directory}: {error.strerror}",
            hint="Run this as a user who can (with sudo, say), or stage the files with --destdir.",
        ) from None
