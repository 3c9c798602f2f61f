"""Throwaway clusters that a test can stop, crash and give a standby."""

import os

from pg_retention import cluster


class Cluster(cluster.Cluster):
    _programs = (*cluster.Cluster._programs, "pg_rewind")

    def environment(self, database="postgres", user="postgres"):
        """Our environment, with libpq's variables pointing at this cluster alone."""
        kept = {k: v for k, v in os.environ.items() if k[:2] != "PG" or k.startswith("PG_")}
        place = {"PGHOST": str(self.root), "PGPORT": cluster.PORT}
        return kept | place | {"PGDATABASE": database, "PGUSER": user}

    def stop(self, mode="fast"):
        self.run("pg_ctl", "stop", "-w", "-D", str(self.data), "-m", mode)

    def restart(self):
        self.stop()
        self.start()

    def crash_and_recover(self):
        """Abort every server process with no checkpoint, and come back through WAL replay."""
        self.stop("immediate")
        self.start()

    def rewind(self, source):
        """Make this former primary's files those of `source`, which was promoted in its place."""
        self.stop()
        self.run("pg_rewind", "-D", str(self.data), "--no-sync", "--source-server", source.dsn())
        self.configure(self._own_settings())
        self.start()

    def standby(self, settings=None):
        """Return a cluster that, once entered, is a streaming standby of this one."""
        return _Standby(self, settings)


class _Standby(Cluster):
    _programs = (*Cluster._programs, "pg_basebackup")

    def __init__(self, primary, settings):
        super().__init__(settings=settings, sources=primary._sources)
        self._primary = primary

    def _create_data(self):
        source = ["-d", self._primary.dsn(), "--checkpoint=fast", "--write-recovery-conf"]
        self.run("pg_basebackup", "-D", str(self.data), "--no-sync", *source)

    def promote(self):
        self.run("pg_ctl", "promote", "-w", "-D", str(self.data))
