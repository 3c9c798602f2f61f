"""The text of the recipes page, on the schemas that procrastinate and Django themselves install."""

import re
import subprocess
import sys
from collections import Counter

import procrastinate
import pytest
from command import SIGNED, run
from database import Database
from doc_examples import BLOCK, CHECKOUT, SET_UP
from outcomes import ago, ids, own_row
from psycopg.conninfo import conninfo_to_dict

RECIPES = {
    section.partition("\n")[0]: "".join(block["code"] for block in BLOCK.finditer(section))
    for section in re.split(r"^## ", (CHECKOUT / "docs/guides/recipes.md").read_text(), flags=re.M)[
        1:
    ]
}
APPLICATIONS = ("procrastinate", "Django", "Erasing a Django user")


def contents(db):
    """Every row of every table, by table and primary key."""
    keys = db.rows("""SELECT 'public.' || conrelid::regclass, a.attname FROM pg_constraint
        JOIN pg_attribute AS a ON a.attrelid = conrelid AND a.attnum = conkey[1]
        WHERE contype = 'p' AND connamespace = 'public'::regnamespace""")
    return {
        (table, row[key]): row
        for table, key in keys
        for row in db.column(f"SELECT to_jsonb(t) FROM {table} AS t")
    }


def purge_and_reconcile(db):
    """Check that plan, audit and tables agree, and return the rows changed in each table."""
    planned, before, earlier = db.planned(), contents(db), Counter(db.audited())
    db.purge(batch_size=4)
    recorded = Counter(db.audited()) - earlier
    assert {key: count for key, count in recorded.items() if key[2] != "trigger"} == planned
    after, audited = contents(db), Counter()
    for (_, table, action), count in recorded.items():
        audited[table, action in ("delete", "cascade")] += count
    changed = [(key[0], key not in after) for key, row in before.items() if after.get(key) != row]
    assert Counter(changed) == audited
    assert after.keys() <= before.keys()
    return Counter(table.removeprefix("public.") for table, _ in changed)


def audited_users(db, table):
    return dict(
        db.rows(
            "SELECT subject_id, sum(affected) FROM retention.audit WHERE target = %s GROUP BY 1",
            f"public.{table}",
        )
    )


@pytest.fixture
def defer(db):
    """Defers a job through procrastinate, takes it to a status, and dates its events back."""
    app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(conninfo=db.dsn))

    def deferred(status, days, **arguments):
        job = app.configure_task("send").defer(**arguments)
        for step in {"todo": [], "doing": ["doing"]}.get(status, ["doing", status]):
            db.execute("UPDATE procrastinate_jobs SET status = %s WHERE id = %s", step, job)
        db.execute(f"UPDATE procrastinate_events SET at = {ago(days)} WHERE job_id = %s", job)
        return job

    with app.open():
        app.schema_manager.apply_schema()
        yield deferred


def test_procrastinate_jobs_go_by_their_newest_event(db, defer):
    going = [defer("succeeded", 31, user_id=user) for user in (1, 1, "2", 3, 3, 3)]
    going += [defer("aborted", 31), defer("failed", 181, user_id=1)]
    held = [defer("succeeded", 31, user_id=42), defer("failed", 181, user_id="42")]
    staying = [defer("todo", 400), defer("doing", 400), defer("failed", 31), defer("succeeded", 29)]
    staying += [defer("succeeded", 400)]
    db.execute(
        "UPDATE procrastinate_events SET at = now() WHERE job_id = %s AND type = 'succeeded'",
        staying[-1],
    )
    db.execute(
        "INSERT INTO procrastinate_periodic_defers (task_name, job_id) VALUES ('a', %s), ('b', %s)",
        going[0],
        held[0],
    )
    db.execute(RECIPES["procrastinate"])
    hold = db.hold("user", 42)
    assert (own_row(db, "job").held, own_row(db, "failed_job").held) == (1, 1)

    assert purge_and_reconcile(db) == {
        "procrastinate_jobs": 8,
        "procrastinate_events": 24,
        "procrastinate_periodic_defers": 1,
    }
    assert ids(db, "procrastinate_jobs") == held + staying
    assert audited_users(db, "procrastinate_jobs") == {"1": 3, "2": 1, "3": 3, None: 1}

    db.release(hold)
    purge_and_reconcile(db)
    assert ids(db, "procrastinate_jobs") == staying


# Django's settings are global, so it gets a process of its own.
DJANGO_SITE = """
from datetime import timedelta
import django
from django.conf import settings
from django.core.management import call_command

settings.configure(
    SECRET_KEY="test",
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **CONNECTION}},
    INSTALLED_APPS=[f"django.contrib.{a}" for a in ("contenttypes", "auth", "admin", "sessions")],
)
django.setup()
call_command("migrate", verbosity=0, skip_checks=True)

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import Group, Permission, User
from django.contrib.sessions.backends.db import SessionStore
from django.utils.timezone import now

def ago(days):
    return days and now() - timedelta(days=days)

group, users = Group.objects.create(name="readers"), {}
for name, joined, seen in [
    ("held", 2000, 1500), ("dormant", 2000, 1500), ("never_came", 2000, None), ("new", 3, None),
    ("active", 2000, 3), ("staff", 2000, 1500), ("former_staff", 2000, 1500),
]:
    users[name] = user = User.objects.create(
        username=name, email=f"{name}@example.com",
        date_joined=ago(joined), last_login=ago(seen), is_staff=name == "staff")
    user.groups.add(group)
    user.user_permissions.add(*Permission.objects.all()[:2])
for actor, edited, days in [
    ("held", users["active"], 400), ("staff", users["held"], 400), ("staff", users["active"], 3),
    ("staff", group, 400), ("staff", users["active"], 400), ("former_staff", users["new"], 400),
]:
    entry = LogEntry.objects.log_actions(users[actor].pk, [edited], CHANGE, single_object=True)
    LogEntry.objects.filter(pk=entry.pk).update(action_time=ago(days))
for days in (9, 8, 7, 6, 1, -1):
    session = SessionStore()
    session.set_expiry(ago(days))
    session.save()
"""


@pytest.fixture(scope="module")
def django_site(cluster):
    with Database.created(cluster, "django_site") as site:
        connection = {
            {"dbname": "NAME"}.get(key, key.upper()): value
            for key, value in conninfo_to_dict(site.dsn).items()
        }
        script = f"CONNECTION = {connection}{DJANGO_SITE}"
        subprocess.run([sys.executable, "-c", script], check=True)
        yield dump(site, "--schema=public")


@pytest.fixture
def django(db, django_site):
    psql = [db.cluster.bindir / "psql", "--no-psqlrc", "--quiet", db.dsn]
    subprocess.run(psql, input=django_site, text=True, capture_output=True, check=True)


def dump(db, *options):
    return subprocess.check_output([db.cluster.bindir / "pg_dump", *options, db.dsn], text=True)


def test_an_erased_django_user_is_nowhere_in_a_dump(db, django):
    by_keys, by_name = RECIPES["Erasing a Django user"].split("user_id');")
    db.execute(f"{by_keys}user_id')")
    erase = ("erase", "user", "--confirm", "--policy-ref", "v1", *SIGNED)
    assert "held@example.com" in dump(db)
    run(db, *erase, db.value("SELECT id FROM auth_user WHERE username = 'held'"))
    assert "held@example.com" not in dump(db)
    assert ids(db, "django_admin_log") == [2, 3, 4, 5, 6]
    assert db.value("SELECT count(*) FROM auth_user_groups") == 6

    # This one signs in with her address, which the admin log has copied.
    db.execute(
        "UPDATE auth_user SET username = email WHERE username = 'active';"
        "UPDATE django_admin_log SET object_repr = 'active@example.com'"
        " WHERE object_repr = 'active'"
    )
    db.execute(by_name)
    run(db, *erase, db.value("SELECT id FROM auth_user WHERE username = email"))
    after = dump(db)
    assert "active@example.com" not in after and "new@example.com" in after
    assert ids(db, "django_admin_log") == [2, 3, 4, 5, 6]


def test_django_sessions_admin_log_and_dormant_users(db, django):
    db.execute(RECIPES["Django"])
    # The group has the same id, and the entry about it is not held.
    hold = db.hold("user", db.value("SELECT id FROM auth_user WHERE username = 'held'"))
    users = own_row(db, "dormant_user")
    assert (users.held, users.protected, own_row(db, "admin_log").held) == (1, 0, 2)

    assert purge_and_reconcile(db) == {
        "auth_user": 3,
        "auth_user_groups": 3,
        "auth_user_user_permissions": 6,
        "django_admin_log": 3,
        "django_session": 5,
    }
    assert ids(db, "django_admin_log") == [1, 2, 3]
    assert audited_users(db, "auth_user") == {"2": 1, "3": 1, "7": 1}
    assert audited_users(db, "django_admin_log") == {"4": 1, "5": 1, None: 1}
    assert ids(db, "auth_user", "username") == ["active", "held", "new", "staff"]

    db.release(hold)
    assert purge_and_reconcile(db)["django_admin_log"] == 2
    assert ids(db, "auth_user", "username") == ["active", "new", "staff"]


def test_the_other_recipes_do_what_the_page_says(db):
    db.execute((SET_UP / "recipes.sql").read_text())
    for title in RECIPES.keys() - APPLICATIONS:
        db.execute(RECIPES[title])
    db.hold("customer", 2)
    before = contents(db)
    purge_and_reconcile(db)
    after = contents(db)
    assert after.keys() == {key for key in before if key[1] >= 10 or key[0] == "public.tenants"}
    assert [key for key in after if after[key] != before[key]] == [("public.orders", 10)]
    order = after["public.orders", 10]
    assert (order["customer_id"], order["ip"], order["email"]) == (None, None, "redacted")
    assert order["anonymized_at"]
