"""A restore reads a subject's id as holds and erasures do."""

from outcomes import ids

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def test_an_erased_uuid_that_is_kept_as_text_does_not_return_in_the_other_case(db):
    db.execute("CREATE TABLE visits (id int PRIMARY KEY, who text, at timestamptz)")
    db.execute(f"INSERT INTO visits VALUES (1, upper('{UUID}')), (2, 'other')")
    db.execute("UPDATE visits SET at = '2020-01-01'")
    db.select("set_subject", "visits", "user", "who")
    db.select("set_delete_policy", "p", "visits", clock="at", keep="30 days")
    db.select("set_archive", "p")
    db.purge()
    db.select("pause")
    db.select("request_erasure", "user", UUID, reason="DSR-1", actor="privacy")
    db.call("restore", confirm=True, policy="p", actor="dba", policy_ref="v1")
    assert ids(db, "visits") == [2]
