"""A cluster whose clock a test can set, through libfaketime."""

from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import forms
from servers import Cluster


class FakedCluster(Cluster):
    ahead = timedelta(0)

    def set_clock(self, ahead):
        self.ahead = ahead
        # Renamed into place, since the server may read the file at any moment.
        written = self.root / "clock.new"
        written.write_text(f"{int(ahead.total_seconds()):+d}\n")
        written.chmod(0o644)
        written.replace(self.root / "clock")

    def advance(self, **period):
        self.set_clock(self.ahead + timedelta(**period))

    def _spawn(self, command, output):
        if command[1:2] == ["start"]:
            library = next(Path("/usr/lib").glob("**/faketime/libfaketime.so.1"), None)
            assert library, "install libfaketime"
            self.set_clock(self.ahead)
            faked = {
                "LD_PRELOAD": library,
                "FAKETIME_TIMESTAMP_FILE": self.root / "clock",
                "FAKETIME_NO_CACHE": 1,
                "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            }
            command = ["env", *(f"{name}={value}" for name, value in faked.items()), *command]
        return super()._spawn(command, output)


@contextmanager
def faked_cluster():
    # pg_cron and autovacuum would wake at every jump.
    settings = {"fsync": "off", "shared_preload_libraries": "", "autovacuum": "off"}
    with FakedCluster(settings=settings) as cluster:
        forms.install(cluster, "template1")
        yield cluster
