"""The operator's tasks. An ops script takes `namespace` whole, or single tasks by name."""

from invoke.collection import Collection

from pg_retention.tasks.archiving import restore
from pg_retention.tasks.converting import convert
from pg_retention.tasks.declaring import apply, policies
from pg_retention.tasks.erasing import erase, erasures
from pg_retention.tasks.holding import hold, hold_table, holds, release
from pg_retention.tasks.installing import change_form, completion, install, uninstall
from pg_retention.tasks.looking import audit, doctor, inventory, partitions, why
from pg_retention.tasks.monitoring import runs, status
from pg_retention.tasks.offloading import offload
from pg_retention.tasks.proving import export, receipt, report
from pg_retention.tasks.purging import plan, purge, rotate
from pg_retention.tasks.querying import sql
from pg_retention.tasks.scheduling import maintain, pause, resume, schedule, unschedule
from pg_retention.tasks.suggesting import suggest
from pg_retention.tasks.touring import demo

__all__ = [
    "apply",
    "audit",
    "change_form",
    "completion",
    "convert",
    "demo",
    "doctor",
    "erase",
    "erasures",
    "export",
    "hold",
    "hold_table",
    "holds",
    "install",
    "inventory",
    "maintain",
    "offload",
    "partitions",
    "pause",
    "plan",
    "policies",
    "purge",
    "receipt",
    "release",
    "report",
    "restore",
    "resume",
    "rotate",
    "runs",
    "schedule",
    "sql",
    "status",
    "suggest",
    "uninstall",
    "unschedule",
    "why",
]

# As --help lists them.
GROUPS = {
    "Setting up": (
        install,
        demo,
        suggest,
        apply,
        policies,
        convert,
        schedule,
        unschedule,
        sql,
        change_form,
        uninstall,
        completion,
    ),
    "Purging": (plan, purge, rotate, maintain, pause, resume),
    "Holding": (hold, hold_table, release, holds),
    "Erasing": (erase, erasures),
    "Archives": (restore, offload),
    "Watching": (status, runs, doctor, inventory, partitions, why),
    "Proving": (audit, export, receipt, report),
}

namespace = Collection(*(task for group in GROUPS.values() for task in group))
