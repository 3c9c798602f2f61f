"""A tour of an example, through the real tasks, on a cluster of its own."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output
from pg_retention.errors import WORK_LEFT, Failure, suggestion
from pg_retention.examples import EXAMPLES, Example
from pg_retention.managed.planner import LOG_VARIABLE, log_folder
from pg_retention.server import connect
from pg_retention.tasks.base import OperatorTask, command
from pg_retention.tasks.declaring import apply
from pg_retention.tasks.erasing import erase
from pg_retention.tasks.holding import hold, hold_table, release
from pg_retention.tasks.installing import install
from pg_retention.tasks.looking import audit, partitions
from pg_retention.tasks.monitoring import status
from pg_retention.tasks.proving import receipt
from pg_retention.tasks.purging import plan, purge


@command(
    changes=True,
    example="platform (the default) or operations.",
    managed="Use the managed form, as a role that is no superuser.",
    keep="Leave the cluster running, and print how to connect.",
    pg_config="The pg_config of the PostgreSQL to run. By default $PG_CONFIG, or the one on PATH.",
)
def demo(
    context: Context,
    example: str = "platform",
    managed: bool = False,
    keep: bool = False,
    pg_config: str | None = None,
) -> None:
    """Try it on sample tables in a throwaway cluster. Touches no existing one."""
    from pg_retention.cluster import Cluster

    if example not in EXAMPLES:
        raise Failure(f'there is no example "{example}"', hint=suggestion(example, EXAMPLES))
    output.say(f"Starting a throwaway cluster with the {example} example.")
    with Cluster(pg_config, needs_plpython=not managed) as cluster, _log_in(cluster.root):
        dsn = cluster.dsn()
        if managed:
            cluster.imitate_service()
            print("\n# Install, as an owner who is no superuser.\n$ pg-retention install --managed")
            install(context, managed=True, dsn=dsn)
        with connect(dsn, check_extension=False) as server:
            server.on_notice = lambda notice: None
            if not managed:
                server.execute("CREATE EXTENSION pg_retention CASCADE")
            EXAMPLES[example].create_tables(server)
        _tour(context, EXAMPLES[example], dsn)
        output.say()
        if keep:
            cluster.keep()
            output.say("The cluster is still running. To look around, and to remove it:")
            output.say(f"  {cluster.psql_command()}")
            short_dsn = f"host={cluster.root} port=5432 user=postgres dbname=postgres"
            holds = [sys.executable, "-m", "pg_retention", "holds", "--dsn", short_dsn]
            log = [f"{LOG_VARIABLE}={log_folder()}"] * managed
            output.say(f"  {shlex.join([*log, *holds])}")
            output.say(f"  {cluster.removal_command()}")
    if not keep:
        output.say("The cluster is gone. With --keep it stays, for a look around in psql.")


@contextmanager
def _log_in(folder: Path) -> Iterator[None]:
    """The tour must not write to this machine's real system log."""
    before = os.environ.get(LOG_VARIABLE)
    os.environ[LOG_VARIABLE] = str(folder)
    try:
        yield
    finally:
        del os.environ[LOG_VARIABLE]
        os.environ.update({} if before is None else {LOG_VARIABLE: before})


def _tour(context: Context, example: Example, dsn: str) -> None:
    # Here, since the parser knows every task, this one included.
    from pg_retention.command_line import parsing

    def step(comment: str, task: OperatorTask, *positional: str, **options: str | int) -> None:
        words = ["pg-retention", task.typed_name, *positional]
        for name, value in options.items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        print(f"\n# {comment}\n$ {shlex.join(words)}", flush=True)
        task(context, **parsing.parse([*words[1:], "--dsn", dsn]).options)

    step("Declare the policies.", apply, str(example.policy_file), confirm=True)
    held = (example.kind, example.subject_id)
    step("Put one subject on legal hold.", hold, *held, reason="LIT-7", actor="legal")
    # On a terminal, purge shows the plan itself.
    if not output.is_interactive():
        step("See what has expired, and what the hold keeps.", plan)
    step("Remove what has expired and is not held.", purge, confirm=True, yes=True)
    step("The audit says whose rows went.", audit, kind=example.kind, limit=5)
    step("Nothing of the held subject did.", audit, kind=example.kind, subject=example.subject_id)
    if example.name == "platform":
        step("Old months are gone, except for held rows; the coming ones are ready.", partitions)
    step(
        "Put a whole table on hold.", hold_table, example.held_table, reason="LIT-8", actor="legal"
    )
    erased, request = (example.kind, example.erased_id), {"reason": "DSR-1", "actor": "privacy"}
    try:
        comment = "Another subject is to be erased. What is not held goes now."
        step(comment, erase, *erased, **request, confirm=True, yes=True)
    except Exit as end:
        if end.code != WORK_LEFT:
            raise
    step("The case is closed.", release, "2", reason="settled", actor="legal")
    comment = "The scheduler would now finish the erasure. This does it at once."
    step(comment, erase, pending=True, confirm=True, yes=True)
    step("The receipt says what went, and what stays and why.", receipt, *erased)
    step("Is every policy keeping up?", status)
