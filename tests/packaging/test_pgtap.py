import subprocess
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[2] / "pgtap").glob("*.sql"))


@pytest.mark.pgtap
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_pg_prove_passes(db, script):
    db.execute("CREATE EXTENSION pgtap")
    result = subprocess.run(
        ["pg_prove", "--norc", "--verbose", "--psql-bin", db.cluster.bindir / "psql", script],
        env=db.cluster.environment(db.name),
        capture_output=True,
        text=True,
    )
    assert "Result: PASS" in result.stdout, result.stdout + result.stderr
