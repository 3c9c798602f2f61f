import itertools
import random
import time
from collections import Counter
from pathlib import Path

import forms
from servers import Cluster

from . import checks, faults, parts
from .actors import Eraser, Holder, Purger, Writer
from .commands import Killer

_CAST = (Writer, Writer, Holder, Holder, Purger, Purger, Eraser)
_VICTIMS = (*["purger"] * 4, "holder", "writer")


def soak(most_faults, most_seconds, seed):
    """Stop at whichever limit comes first. Return the counts, and what went wrong."""
    chance, counts = random.Random(seed), Counter()
    added = parts.load()
    cast = [*_CAST, *(role for part in added for role in part.actors)]
    cast += [Killer] * forms.is_managed()
    victims = [*_VICTIMS, *(role for part in added for role in part.victims)]
    # Processes die here, but the machine does not, so nothing is lost for want of fsync.
    with Cluster(settings={"fsync": "off"}) as cluster:
        forms.install(cluster, "postgres")
        with faults.connect(cluster) as db:
            db.execute(Path(__file__).with_name("schema.sql").read_text())
            for part in added:
                db.execute(part.schema)
        actors = [role(cluster.dsn(), chance.random()) for role in cast]
        deadline = time.monotonic() + most_seconds
        for actor in actors:
            actor.start()
        try:
            for kind in itertools.islice(itertools.cycle(faults.KINDS), most_faults):
                time.sleep(chance.uniform(0.1, 0.7))
                faults.strike(cluster, kind, chance.choice(victims), chance)
                counts.update(["faults", f"faults: {kind}"])
                if time.monotonic() > deadline:
                    break
        finally:
            for actor in actors:
                actor.stopping.set()
        findings = []
        for actor in actors:
            actor.join(60)
            counts += actor.counts
            findings += actor.findings + [f"a {actor.role} is stuck"] * actor.is_alive()
        with faults.connect(cluster) as db:
            counts.update(checks.counts(db, added))
            for part in added:
                if part.settle:
                    part.settle(db)
            db.execute("CALL retention.purge(confirm => true)")
            db.execute("CALL retention.erase(confirm => true)")
            return counts, [*findings, *checks.findings(db, cluster, added)]
