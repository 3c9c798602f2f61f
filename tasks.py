"""`invoke TASK` in a checkout: the operator's tasks, and those for working on the project."""

import os
import subprocess
import sys
from pathlib import Path

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit

import pg_retention.tasks
from pg_retention import builder
from pg_retention.tasks.base import command

CHECKOUT = Path(__file__).parent
TEST_PATHS = [str(CHECKOUT / "tests"), str(CHECKOUT / "tests" / "support")]
LINTERS = (
    ("ruff", "check", "."),
    ("ruff", "format", "--check", "."),
    ("mypy",),
    ("mypy", "--python-version", "3.9", "plpython"),
    ("sqlfluff", "lint", "--processes", "0", "--disable-progress-bar", "."),
)


def _run_all(*modules: tuple[str, ...], **variables: str) -> None:
    """Run each Python module, whether or not an earlier one fails, and then fail if any did."""
    environment = os.environ | {name: value for name, value in variables.items() if value}
    failed = []
    for words in modules:
        print("==", *words, flush=True)
        if subprocess.call([sys.executable, "-m", *words], cwd=CHECKOUT, env=environment):
            failed.append(" ".join(words))
    if failed:
        raise Exit("\n  ".join(["failed:", *failed]))


@command(changes=True)
def lint(context: Context) -> None:
    """Run ruff, mypy and sqlfluff."""
    _run_all(*LINTERS)


@command(
    changes=True,
    pg_config="The pg_config of the PostgreSQL to test on (default: $PG_CONFIG, or PATH).",
    server_only="Leave out the linters and the packaging tests, which no server affects.",
)
def test(context: Context, pg_config: str = "", server_only: bool = False) -> None:
    """Run the linters, then pytest, which also drives pg_prove and plpgsql_check."""
    # One more than there are cores, since tests of races and timeouts mostly wait.
    workers = min((os.cpu_count() or 1) + 1, 8)
    pytest = ("pytest", "--quiet", f"--numprocesses={workers}", "--dist=worksteal")
    if server_only:
        _run_all((*pytest, "-m", "not packaging"), PG_CONFIG=pg_config)
    else:
        _run_all(*LINTERS, pytest, PG_CONFIG=pg_config)


@command(
    changes=True,
    faults="Stop after this many faults (default: 200).",
    seconds="Or after this long, if that comes first (default: 900).",
    seed="Decides the work and the faults, though not their timing.",
    managed="Soak the managed form, and kill the command as well.",
)
def soak(
    context: Context, faults: int = 200, seconds: int = 900, seed: int = 1, managed: bool = False
) -> None:
    """Purge a throwaway cluster under load while its backends are killed and it crashes."""
    path = os.pathsep.join(TEST_PATHS)
    form = "managed" if managed else "extension"
    _run_all(("soak", str(faults), str(seconds), str(seed), form), PYTHONPATH=path)


@command(changes=True, only="Only the safeguards whose name has this text.")
def mutate(context: Context, only: str = "") -> None:
    """Take each safeguard out of a copy of the extension, and require its test to fail."""
    _run_all(("tests.mutation", only))


@command(
    changes=True,
    workloads="Workloads or groups, with commas: rows, partitions, growth, jobs, shapes,"
    " calls or all; or citus alone (default: rows,partitions).",
    repeats="Runs of each contender, whose median is shown (default: 5).",
    scale="Multiply every size by this (default: 1).",
    rows="The size of the table in calls-rows (default: 10000).",
    ours="Leave out the baselines.",
    only="Only the contenders whose name has one of these words, with commas.",
    patience="Stop repeating a contender once it has taken this many seconds in all.",
    pg_config="The pg_config of the PostgreSQL to run on (default: $PG_CONFIG, or PATH).",
)
def bench(
    context: Context,
    workloads: str = "rows,partitions",
    repeats: int = 5,
    scale: float = 1.0,
    rows: int = 10_000,
    ours: bool = False,
    only: str = "",
    patience: float = 0.0,
    pg_config: str = "",
) -> None:
    """Time purges and other calls beside their baselines, in a throwaway cluster."""
    if repeats < 1 or scale <= 0 or rows < 1:
        raise Exit("--repeats, --scale and --rows must be above zero")
    sys.path[:0] = TEST_PATHS
    from bench import citus, suite

    # It needs a cluster of three nodes, so it runs alone.
    if workloads == "citus":
        citus.run(scale, repeats, pg_config or None)
        return
    names = [name.strip() for name in workloads.split(",")]
    results = suite.run(names, repeats, scale, rows, ours, only, patience, pg_config or None)
    if any(result.errors for result in results):
        raise Exit("some contenders failed, or left the wrong rows")


@command(changes=True)
def freeze(context: Context) -> None:
    """Mark this version as released, so that later ones get an update script from it."""
    try:
        builder.freeze()
    except builder.BuildError as error:
        raise Exit(str(error)) from None
    print(f"Froze {builder.version()} in sql/releases.json.")


namespace = Collection(
    *pg_retention.tasks.namespace.tasks.values(), lint, test, soak, mutate, bench, freeze
)
