"""Stands for a machine on which pg_retention is yet to be installed."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import psycopg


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
        (root / "home").mkdir()
        self.environment = {
            # pip keeps its settings and its cache.
            "XDG_CONFIG_HOME": str(Path.home() / ".config"),
            "XDG_CACHE_HOME": str(Path.home() / ".cache"),
            **cluster.environment(),
            "HOME": str(root / "home"),
            "PATH": f"{self.programs}:{cluster.bindir}:{os.defpath}",
            "PIP_COMPILE": "false",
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
