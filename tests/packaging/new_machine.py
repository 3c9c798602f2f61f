"""Stands for a machine on which pg_retention is yet to be installed."""

import functools
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import psycopg
from doc_examples import CHECKOUT, at_home_in
from packaging.requirements import Requirement


def _distributions(requirements, extras=("",)):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": e}) for e in extras):
            yield (found := metadata.distribution(requirement.name))
            yield from _distributions(found.requires or (), ("", *requirement.extras))


@functools.cache
def _wheels():
    """What the project needs, packed again from the environment that runs the tests."""
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    needed = [
        *settings["build-system"]["requires"],
        *settings["project"]["dependencies"],
        *settings["project"]["optional-dependencies"]["offload"],
    ]
    folder = tempfile.TemporaryDirectory()
    for name, found in {found.name: found for found in _distributions(needed)}.items():
        path = Path(folder.name, f"{name.replace('-', '_')}-{found.version}-py3-none-any.whl")
        with zipfile.ZipFile(path, "w") as wheel:
            for file in found.files:
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    wheel.write(file.locate(), file)
    return folder


def offline(environment, folder):
    """The environment, with its home in `folder` and a pip that asks no index."""
    kept = {name: value for name, value in environment.items() if not name.startswith("PIP_")}
    return at_home_in(folder, kept) | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "true",
        "PIP_FIND_LINKS": _wheels().name,
        "PIP_NO_CACHE_DIR": "true",
        "PIP_DISABLE_PIP_VERSION_CHECK": "true",
        "PIP_COMPILE": "false",
    }


class NewMachine:
    """A home folder and a PATH of its own, whose pg_config describes a throwaway cluster.

    The cluster loses pg_retention's files, so it has them again only if a script installs them.
    """

    def __init__(self, cluster, root):
        self.cluster, self.root, self.programs = cluster, root, root / "usr/local/bin"
        self.remove_extension_files()
        self.add_program(self.programs / "python3", f'exec {shlex.quote(sys.executable)} "$@"')
        self.add_program(self.programs / "sudo", 'exec "$@"')
        self.add_pg_config(self.programs / "pg_config")
        self.environment = offline(cluster.environment(), root) | {
            "PATH": f"{self.programs}:{cluster.bindir}:{os.defpath}",
        }
        for name in ("PYTHONPATH", "PG_CONFIG", "DESTDIR", "MAKEFLAGS"):
            self.environment.pop(name, None)

    def add_program(self, path, script):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def add_pg_config(self, path):
        real, own = self.cluster.installation.sharedir, self.cluster.extension_directory.parent
        self.add_program(
            path, f"'{self.cluster.bindir}/pg_config' \"$@\" | sed 's|^{real}$|{own}|'"
        )
        # Or an install would write to the real PostgreSQL.
        assert subprocess.check_output([path, "--sharedir"], text=True).strip() == str(own)

    def remove_extension_files(self):
        for path in self.cluster.extension_directory.glob("pg_retention*"):
            path.unlink()

    def run(self, script, folder, **variables):
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        return result.stdout

    def extensions_in(self, database):
        with psycopg.connect(self.cluster.dsn(database)) as connection:
            return {name for (name,) in connection.execute("SELECT extname FROM pg_extension")}
