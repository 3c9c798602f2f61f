"""Offloading to a real S3 server."""

import os
import select
import socket
import socketserver
import subprocess
import threading
import time

import pytest
import s3_server
from archived import ids
from doc_examples import blocks_for, run_examples
from offloading import (
    archived_events,
    assert_nothing_lost_or_doubled,
    assert_tidy,
    in_files,
    kill_after,
    offload,
)
from running import own_log
from s3_server import ACCESS_KEY, PRIVATE, PUBLIC, SECRET_KEY

from pg_retention.offload.bucket import Bucket


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


def refuse_bad_destinations(db, s3, monkeypatch):
    with_secret = f"{ACCESS_KEY}:{SECRET_KEY}@"
    refusals = {
        (f"s3://{PUBLIC}/cold",): "anybody can read",
        ("s3://absent/cold",): "could not use s3://absent/cold",
        (f"s3://{with_secret}{PRIVATE}",): "not of the form",
        (f"s3://{PRIVATE}?secret_key={SECRET_KEY}",): "not of the form",
        (f"s3://{PRIVATE}", "--endpoint", s3.endpoint.replace("//", f"//{with_secret}")): "form",
    }
    said = ""
    for words, cause in refusals.items():
        said += (error := offload(db, *words, status=1).err)
        assert cause in error
    with monkeypatch.context() as wrong:
        wrong.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET_KEY}-wrong")
        said += (error := offload(db, f"s3://{PRIVATE}/cold", status=1).err)
        assert "could not use" in error
        wrong.delenv("AWS_SECRET_ACCESS_KEY")
        assert "incomplete" in offload(db, f"s3://{PRIVATE}/cold", status=1).err
    assert len(ids(db, "archive.events")) == 40
    return said


def test_a_private_bucket_gets_each_row_once_and_no_credential_gets_out(
    db, s3, tmp_path, monkeypatch
):
    log, prefix = own_log(archived_events(db)), f"{PRIVATE}/cold storage"
    said = refuse_bad_destinations(db, s3, monkeypatch)
    for step in ("parquet_file.reads_back_as", "moving:Offload._call", "bucket:Bucket.publish"):
        kill_after(db, step, f"s3://{prefix}")
        assert_nothing_lost_or_doubled(db, s3.download(prefix, tmp_path))

    ran = offload(db, f"s3://{prefix}/", "--endpoint", s3.endpoint, "--file-rows", 30)

    assert in_files(s3.download(prefix, tmp_path), "archive.events") == list(range(1, 41))
    assert ids(db, "archive.events") == []
    assert_tidy(db, tmp_path)
    dump = subprocess.check_output([db.cluster.bindir / "pg_dump", db.superuser.dsn], text=True)
    assert f"s3://{prefix}" in dump
    manifest = (tmp_path / "manifest.json").read_text()
    seen = said + ran.out + ran.err + dump + manifest + log.read_text() + db.cluster.log.read_text()
    assert ACCESS_KEY not in seen and SECRET_KEY not in seen


def test_the_guide(request, db, s3, tmp_path):
    s3.files.create_dir("acme-cold")
    run_examples(blocks_for(request), archived_events(db), tmp_path)
    copy = s3.download("acme-cold/postgres", tmp_path / "copy")
    assert in_files(copy, "archive.events") == list(range(1, 41))


class SlowToCopy(socketserver.BaseRequestHandler):
    """Relays to the S3 server, and holds a copy up for longer than pyarrow waits by default."""

    def handle(self):
        with socket.create_connection(self.server.relays_to) as store:
            while True:
                source = select.select([self.request, store], [], [])[0][0]
                if not (content := source.recv(65536)):
                    return
                if b"x-amz-copy-source:" in content:
                    time.sleep(4)
                (self.request if source is store else store).sendall(content)


def test_a_store_may_take_its_time_over_a_copy(s3):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SlowToCopy) as relay:
        relay.daemon_threads = True
        relay.relays_to = ("127.0.0.1", int(s3.endpoint.rpartition(":")[2]))
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            endpoint = f"http://127.0.0.1:{relay.server_address[1]}"
            bucket = Bucket(f"s3://{PRIVATE}/slow", endpoint, None)
            bucket.prepare()
            with bucket.writing("staged") as file:
                file.write(b"rows")
            bucket.publish("staged", "published")
            assert bucket.has("published")
        finally:
            relay.shutdown()
