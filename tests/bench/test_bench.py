from bench import rows, suite
from bench.harness import Harness
from bench.model import HELD, Contender
from bench.tables import PURGE


def test_bench_times_each_contender_and_ends_with_a_table(capsys):
    (result,) = suite.run(["delete"], repeats=1, scale=0.002)

    assert result.errors == {}
    assert len(result.samples) == 5
    assert result.figure("pg_retention/wal") > 0
    assert "| delete | audited loop / pg_retention |" in capsys.readouterr().out


def test_bench_gives_no_time_to_a_contender_that_ignores_holds_or_the_audit(own_db):
    start = rows.deleting(0.002)
    blind = "DELETE FROM events WHERE at < now() - interval '90 days'"
    works = {"right": PURGE, "blind": blind, "silent": f"{blind} AND NOT ({HELD})"}
    harness = Harness(own_db.cluster, print)

    contenders = [Contender(name, start, work) for name, work in works.items()]
    samples, errors = harness.race(contenders, repeats=1, patience=0)

    harness.admin.close()
    assert list(samples) == ["right"]
    assert errors["blind"].startswith("remaining rows")
    assert errors["silent"].startswith("audited rows")
