import stat
from html.parser import HTMLParser

import psycopg
import pytest
from command import run, with_events

HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(1)>&amp;é'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)

    def figure(self, label):
        return self.texts[self.texts.index(label) - 1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_an_auditor_sees_purges_holds_approvals_failures_and_sizes(db, path):
    with_events(with_events(db), "doomed").execute("ANALYZE; CREATE TABLE loose (n int)")
    db.select("set_delete_policy", "events", "events", "at", "20 days", approval="CAB-9")
    db.hold("user", 3)
    db.execute("ALTER TABLE doomed DROP at")
    with pytest.raises(psycopg.Error):
        db.purge()
    db.execute(f"CREATE ROLE auditor_{db.name} LOGIN")
    db.select("grant_access", f"auditor_{db.name}", "auditor")

    run(db.session(f"auditor_{db.name}"), "report", path)

    page = Page(path)
    labels = ("rows purged", "active holds", "failed runs", "audit discrepancies")
    assert [page.figure(label) for label in labels] == ["72", "1", "1", "0"]
    assert {"CAB-9", "broken", "events: 72 rows", "estimated rows: 100"} <= set(page.texts)
    assert "public.loose" in page.texts
    assert {"rect", "polyline"} <= set(page.tags)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_users_text_stays_text_and_the_page_refers_to_nothing(db, path):
    with_events(db).select("drop_policy", "events")
    db.select("set_delete_policy", HOSTILE, "events", "at", "30 days", approval=HOSTILE)
    db.select("place_hold", "user", "1", reason=HOSTILE, actor=HOSTILE)
    db.purge()

    run(db, "report", path)

    page = Page(path)
    assert {HOSTILE, f"{HOSTILE}: 63 rows"} <= set(page.texts)
    assert not {"script", "img", "link", "a"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert "url(" not in path.read_text()


def test_the_page_says_what_could_not_be_verified(db):
    with_events(db).select("configure", system_log="server")
    db.purge()

    assert "cannot be verified" in run(db, "report", "-").out


def test_a_database_with_no_policies_has_a_report(db):
    assert "There are no policies." in run(db, "report", "-").out


def test_a_tick_notes_sizes_once_a_day_without_waiting_for_a_lock(db):
    with_events(db).execute("CREATE TABLE log (at timestamptz) PARTITION BY RANGE (at); ANALYZE")
    db.select("set_partition_policy", "log", "log", keep="30 days")
    db.session().execute("BEGIN; LOCK events")

    db.call("maintain")
    db.call("maintain")

    noted = "SELECT DISTINCT target, estimated_rows, bytes > 0, partitions FROM retention.trend"
    assert sorted(db.rows(noted)) == [
        ("public.events", 100, True, None),
        ("public.log", 0, False, 6),
    ]
    assert db.value("SELECT count(*) = 2 * count(DISTINCT day) FROM retention.trend")


def test_the_trend_keeps_two_years(db):
    with_events(db).execute(
        "INSERT INTO retention._size_sample"
        " SELECT current_date - n, 'public.events', n, 0 FROM unnest('{700, 800}'::int[]) AS n"
    )

    db.purge()

    assert db.column("SELECT estimated_rows FROM retention.trend WHERE day < current_date - 1") == [
        700
    ]


def test_rows_that_were_restored_or_offloaded_are_listed_but_not_counted(db, path):
    with_events(db).purge()
    db.execute(
        "CREATE TEMP TABLE later AS SELECT a.*, other"
        " FROM retention._audit a, unnest('{restore, offload}'::text[]) AS other;"
        "UPDATE later SET action = other, audit_id = gen_random_uuid();"
        "ALTER TABLE later DROP other; INSERT INTO retention._audit TABLE later"
    )
    purged = db.value("SELECT 100 - count(*) FROM events")

    run(db, "report", path)

    page = Page(path)
    assert page.figure("rows purged") == str(purged)
    assert {f"events: {purged} rows", "restore", "offload"} <= set(page.texts)
