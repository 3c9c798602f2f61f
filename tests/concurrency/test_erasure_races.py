"""An erasure against each rival that must win, whether it commits before a batch or during one."""

import pytest
from database import Database, in_background
from erasing import RULES, SHOP, erase, request, states

WHY = "reason => 'case', actor => 'legal'"
# Each leaves order 21 and its item, and the request in this state.
RIVALS = {
    "hold": (f"SELECT retention.place_hold('user', '2', {WHY})", "blocked"),
    "hold_on_a_child": (f"SELECT retention.place_hold('seller', '7', {WHY})", "blocked"),
    "cancel": (f"SELECT retention.cancel_erasure(1, {WHY})", "cancelled"),
    "pause": ("SELECT retention.pause('incident')", "waiting"),
    "minimum": ("SELECT retention.set_minimum('m', 'orders', 'at', '7 years')", "waiting"),
    "keep_rule": (
        "SELECT retention.set_erasure_rule('orders', 'user', 'keep', reason => 'tax')",
        "waiting",
    ),
    "row_comes_under_a_minimum": ("UPDATE orders SET at = now() WHERE id = 21", "blocked"),
    "child_comes_under_a_hold": ("UPDATE items SET seller = 9 WHERE order_id = 21", "blocked"),
    "row_changes_hands": ("UPDATE orders SET user_id = 3 WHERE id = 21", "done"),
}


@pytest.fixture(scope="module")
def template(cluster):
    with Database.created(cluster, "erasure_races") as db:
        db.execute(f"""{SHOP} {RULES}
            ALTER TABLE items ADD seller int; UPDATE items SET seller = 7 WHERE order_id = 21;
            SELECT retention.set_subject('items', 'seller', 'seller');
            SELECT retention.place_hold('seller', '9', {WHY});
            SELECT retention.set_minimum('recent', 'orders', 'at', '1 year');
            SELECT retention.configure(lock_timeout => '30 seconds')""")
        request(db, 2)
        db.close()
        yield db.name


@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_that_arrives_in_the_middle_wins(cluster, template, name):
    change, state = RIVALS[name]
    with Database.created(cluster, f"erasure_{name}", template) as db:
        db.select("resume")
        eraser, rival, gatekeeper = db.session(), db.session(), db.session()
        # The erasure's first batch waits here, having read the requested ids.
        gatekeeper.execute("BEGIN; SELECT FROM comments FOR UPDATE")
        erasing = in_background(erase, eraser)
        db.wait_until("%s = ANY (pg_blocking_pids(%s))", gatekeeper.pid, eraser.pid)
        changing = in_background(rival.execute, f"BEGIN; {change}")
        if change.startswith("SELECT"):
            db.wait_until_blocked(rival)
        else:
            changing.result()
        gatekeeper.execute("COMMIT")
        changing.result()
        db.wait_until("%s = ANY (pg_blocking_pids(%s))", rival.pid, eraser.pid)
        rival.execute("COMMIT")
        erasing.result()
        assert db.value("SELECT count(*) FROM items WHERE order_id = 21") == 1
        assert db.value("SELECT body FROM comments WHERE id = 2") is None
        assert states(db) == [state]
