import pytest
from bench import rows, suite
from bench.harness import Harness
from bench.model import Contender
from bench.tables import PURGE


def test_bench_times_each_contender_and_ends_with_a_table(capsys):
    (result,) = suite.run(["delete"], repeats=1, scale=0.002)

    assert result.errors == {}
    assert len(result.samples) == 5
    assert result.figure("pg_retention/wal") > 0
    assert "| delete | audited loop / pg_retention |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("work", "complaint"),
    [
        ("DELETE FROM events WHERE at < now() - interval '90 days'", "remaining rows"),
        (
            "DELETE FROM events WHERE at < now() - interval '90 days'"
            " AND subject NOT IN (SELECT subject FROM holds)",
            "audited rows",
        ),
    ],
)
def test_bench_gives_no_time_to_a_contender_that_ignores_holds_or_the_audit(
    own_db, work, complaint
):
    start = rows.deleting(0.002)
    harness = Harness(own_db.cluster, print)

    samples, errors = harness.race(
        [Contender("right", start, PURGE), Contender("wrong", start, work)], repeats=1, patience=0
    )

    harness.admin.close()
    assert list(samples) == ["right"]
    assert errors["wrong"].startswith(complaint)
