"""A SQL_ASCII database holds any bytes, and each task must still print."""

import json

import forms
import pytest
from command import run
from database import Database

import pg_retention

# As Python passes on the Latin-1 bytes of "café" from a command line.
LATIN_1 = b"caf\xe9".decode(errors="surrogateescape")


@pytest.fixture(scope="module")
def ascii_db(cluster):
    with Database.created(cluster, "sql_ascii", "template0 ENCODING SQL_ASCII") as empty:
        db = forms.install_in(empty)
        with pg_retention.connect(db.dsn, autocommit=True) as connection:
            connection.execute(
                "CREATE TABLE notes (id int PRIMARY KEY, who text, at timestamptz);"
                "INSERT INTO notes VALUES (1, E'caf\\xe9', '2020-01-01'),"
                " (2, E'M\\xfcller', '2020-01-01'), (3, 'Zoë', '2020-01-01');"
                "SELECT retention.configure(actor => 'dba', policy_ref => 'v1'),"
                " retention.set_subject('notes', 'user', 'who'),"
                " retention.set_delete_policy('größe', 'notes',"
                " clock => 'at', keep => '1 day')".encode()
            )
        yield db


def test_a_stray_byte_is_kept_on_the_way_in_and_spelled_out_on_the_way_out(ascii_db, tmp_path):
    db = ascii_db
    hold = run(db, "hold", "user", LATIN_1, "--reason", LATIN_1, "--actor", "Zoë", "--json").json
    assert (hold["subject_id"], hold["placed_by"]) == (r"caf\xe9", "Zoë")
    assert r"M\xfcller" in run(db, "plan", "--subjects").out
    assert "größe" in run(db, "why", "notes", "t.id = 2").out
    (held,) = run(db, "why", "notes", "t.id = 1", "--json").json
    assert (held["state"], r"caf\xe9" in held["reason"]) == ("held", True)
    (file,) = run(db, "export", tmp_path / "rows", "--json").json["files"]
    assert b'"M\xfcller"' in (tmp_path / "rows" / file["file"]).read_bytes()
    ran = run(db, "purge", "--confirm", "--policy", "größe", "--keep", "größe=2 days", "--json")
    assert [(c["policy"], c["affected"]) for c in ran.json["changes"]] == [("größe", 2)]
    assert {row["subject_id"] for row in run(db, "audit", "--json").json} == {r"M\xfcller", "Zoë"}
    assert r"M\xfcller" in run(db, "audit").out
    assert r"caf\xe9" in run(db, "holds").out and r"caf\xe9" in run(db, "report", "-").out
    assert '"größer"' in run(db, "plan", "--policy", "größer", status=1).err
    for task in ("status", "runs", "policies", "inventory", "partitions", "doctor"):
        assert "b'" not in run(db, task).out
        json.dumps(run(db, task, "--json").json, ensure_ascii=False).encode()
    (tmp_path / "file").write_text(run(db, "policies", "--toml").out)
    assert "Nothing to change" in run(db, "apply", tmp_path / "file").out
    db.select("set_erasure_rule", "notes", "user", "delete")
    signed = ("--reason", "DSR-1", "--actor", "Zoë")
    assert r"caf\xe9" in run(db, "erase", "user", LATIN_1, "--confirm", *signed, status=3).out
    run(db, "erasures", "--save", tmp_path / "erasures.json")
    assert "nothing to replay" in run(db, "erasures", "--replay", tmp_path / "erasures.json").out
