"""Chooses workloads by name or group, and runs them in a throwaway cluster."""

import functools
import os

from servers import Cluster

from pg_retention.errors import Failure
from pg_retention.installer import Installation

from . import (
    archive,
    audit,
    calls,
    convert,
    erasure,
    growth,
    guards,
    large,
    managed,
    offload,
    partitions,
    rows,
    shapes,
    suggest,
)
from .harness import SERVER_SETTINGS, Harness
from .results import Result, markdown

_BASELINES = (
    "one statement",
    "plain loop",
    "audited loop",
    "pg_partman",
    "bare DDL",
    "reading the bounds",
    "a transaction for each subject",
    "four statements",
)
say = functools.partial(print, flush=True)


def groups(scale, call_rows, with_partman):
    return {
        "rows": rows.workloads(scale),
        "partitions": partitions.workloads(scale, with_partman),
        "growth": growth.workloads(scale),
        "jobs": rows.jobs(scale),
        "shapes": shapes.workloads(scale),
        "large": large.workloads(scale),
        "guards": guards.workloads(scale),
        "erasure": erasure.workloads(scale),
        "audit": audit.workloads(scale),
        "archive": archive.workloads(scale),
        "offload": offload.workloads(scale),
        "convert": convert.workloads(scale, with_partman),
        "suggest": suggest.workloads(scale),
        "managed": managed.workloads(scale),
        "calls": calls.workloads(scale, call_rows),
    }


def _chosen(known, names):
    every = [workload for group in known.values() for workload in group]
    by_name = {workload.name: [workload] for workload in every} | known | {"all": every}
    if unknown := [name for name in names if name not in by_name]:
        listing = [f"{group}: {', '.join(w.name for w in ws)}" for group, ws in known.items()]
        raise Failure(
            "\n  ".join([f'there is no workload "{unknown[0]}". Name "all", or any of:', *listing])
        )
    return list({w.name: w for name in names for w in by_name[name]}.values())


def run(
    names, repeats=5, scale=1.0, call_rows=10_000, ours=False, only="", patience=0, pg_config=None
):
    """Print each result as it comes and all of them at the end, and return them."""
    installation = Installation.find(pg_config)
    workloads = _chosen(groups(scale, call_rows, installation.has_extension("pg_partman")), names)

    def enters(contender):
        if contender.needs and not installation.has_extension(contender.needs):
            say(f"  {contender.name}: NOT RUN, as this PostgreSQL lacks {contender.needs}")
            return False
        named = any(part.strip() in contender.name for part in only.split(","))
        return named and not (ours and contender.name in _BASELINES)

    results = []
    with Cluster(pg_config, SERVER_SETTINGS) as cluster:
        harness = Harness(cluster, say)
        version = harness.admin.value("SHOW server_version")
        setting = f"PostgreSQL {version}, {os.cpu_count()} cores, scale {scale:g}"
        say(setting)
        for place, workload in enumerate(workloads):
            harness.keep_only({c.start for later in workloads[place:] for c in later.contenders})
            say(f"{workload.name}: {workload.title}")
            contenders = list(filter(enters, workload.contenders))
            results.append(Result(workload, *harness.race(contenders, repeats, patience)))
            for row in results[-1].ratios():
                say("  =>", *filter(None, row), sep="  ")
        harness.admin.close()
    say(f"\n{setting}; medians.\n\n{markdown(results)}")
    return results
