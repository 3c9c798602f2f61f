"""Runs the command, and kills it once it has finished a step: `dying STEP TASK ...`."""

import os
import pkgutil
import signal
import sys

from pg_retention.__main__ import main

if __name__ == "__main__":
    where, _, name = sys.argv[1].rpartition(".")
    owner = pkgutil.resolve_name(f"pg_retention.offload.{where}")
    step = getattr(owner, name)

    def step_and_die(*arguments, **named):
        result = step(*arguments, **named)
        # The first call only begins the run.
        if name == "_call" and "written" not in named:
            return result
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, step_and_die)
    main(["pg-retention", *sys.argv[2:]])
