"""python -m tests.mutation [TEXT], which is what `invoke mutate` runs."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from pg_retention.installer import Installation

from .lists import SAFEGUARDS
from .safeguard import CHECKOUT

# These must still pass, or the test may have failed only because nothing works.
CONTROLS = [
    f"concurrency/test_races.py::test_the_contested_row_goes_if_there_is_no_rival[{path}]"
    for path in ("delete", "cascade")
]
# The tests that need an extension which a server may well lack.
PLATFORMS = {"citus/": "citus", "timescale/": "timescaledb", "packaging/test_pgtap": "pgtap"}


def failed(root, tests):
    """Run the tests on the tree at `root`, and say of each whether it failed."""
    with tempfile.NamedTemporaryFile() as report:
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=line"]
        command += [f"--junit-xml={report.name}", *(f"tests/{test}" for test in tests)]
        ran = subprocess.run(command, cwd=root, capture_output=True, text=True)
        cases = list(ElementTree.parse(report.name).iter("testcase"))
    if len(cases) != len(tests) or any(case.find("error") is not None for case in cases):
        raise LookupError(f"the tests could not run:\n{ran.stdout}{ran.stderr}")
    by_name = {case.get("name"): case.find("failure") is not None for case in cases}
    return [by_name[test.partition("::")[2]] for test in tests]


def problem_with(safeguard):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("sql", "plpython", "pg_retention", "tests", "pgtap", "docs"):
            shutil.copytree(CHECKOUT / name, root / name)
        shutil.copy(CHECKOUT / "pyproject.toml", root)
        try:
            (root / safeguard.file).write_text(safeguard.removed_from(root))
            *controls_failed, went_red = failed(root, [*CONTROLS, safeguard.test])
        except LookupError as error:
            return str(error)
    if any(controls_failed):
        return "without it nothing is purged at all"
    return None if went_red else f"{safeguard.test} still passes"


def main(only=""):
    safeguards = [safeguard for safeguard in SAFEGUARDS if only in safeguard.name]
    for folder, extension in PLATFORMS.items():
        if not Installation.find().has_extension(extension):
            safeguards = [s for s in safeguards if not s.test.startswith(folder)]
            print(f"NOT RUN: the safeguards of {extension}, which this PostgreSQL lacks")
    if not safeguards:
        return f"no safeguard that can run here has {only!r} in its name"
    tests = list(dict.fromkeys(safeguard.test for safeguard in safeguards))
    if red := [test for test, is_red in zip(tests, failed(CHECKOUT, tests), strict=True) if is_red]:
        return f"these fail with every safeguard in place: {red}"
    missed = 0
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for safeguard, problem in zip(safeguards, pool.map(problem_with, safeguards), strict=True):
            print(
                f"MISSED  {safeguard.name}: {problem}" if problem else f"caught  {safeguard.name}"
            )
            missed += bool(problem)
    return (
        f"{missed} of {len(safeguards)} safeguards are not held by their test" if missed else None
    )


sys.exit(main(*sys.argv[1:]))
