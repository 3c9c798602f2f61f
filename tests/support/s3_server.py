"""A real S3 server, SeaweedFS, on loopback and in a temporary folder."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from pyarrow import fs

ACCESS_KEY, SECRET_KEY = "test-access-key-0001", "test-secret-key-0002"
REGION = "us-east-1"
# Anybody may read the second.
PRIVATE, PUBLIC = "private", "public"
_IDENTITIES = [
    {
        "name": "dba",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Read", "Write", "List"],
    },
    # Only this one can create a bucket, which SeaweedFS would do for it at any write.
    {
        "name": "admin",
        "credentials": [{"accessKey": "admin", "secretKey": "admin"}],
        "actions": ["Admin"],
    },
    {"name": "anonymous", "actions": [f"Read:{PUBLIC}"]},
]
_PORTS = [
    f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
]
# The server ends when its input does, and so with the tests, by any signal.
_WHILE_INPUT_LASTS = '"$@" & read -r _; kill -9 $!; wait'


class S3(NamedTuple):
    endpoint: str
    files: fs.S3FileSystem

    @property
    def environment(self):
        """With all of these set, a client asks no other address for anything."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def download(self, prefix, folder):
        shutil.rmtree(folder, ignore_errors=True)
        for found in self.files.get_file_info(fs.FileSelector(prefix, recursive=True)):
            if found.is_file:
                path = folder / Path(found.path).relative_to(prefix)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.files.open_input_file(found.path).read())
        return folder


def _program():
    installed = Path(sys.prefix) / "seaweedfs/bin/weed"
    found = shutil.which(os.environ.get("WEED") or "weed") or shutil.which(installed)
    assert found, (
        "SeaweedFS is missing. Run ./dev test, or put its program, weed, on PATH or in WEED."
    )
    return found


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running(folder):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    (folder / "s3.json").write_text(json.dumps({"identities": _IDENTITIES}))
    options = {
        **ports,
        **dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1"),
        **dict.fromkeys(["master.telemetry", "s3.iam"], "false"),
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "dir": ".",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 40,
        "volume.minFreeSpace": "10MiB",
    }
    command = [_program(), "server", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            ["sh", "-c", _WHILE_INPUT_LASTS, "sh", *command],
            cwd=folder,
            # No credentials or configuration of the developer's.
            env={"HOME": str(folder), "PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        ),
    ):
        try:
            yield _when_ready(ports["s3.port"], folder / "log")
        finally:
            # It makes these whatever it is told.
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


def _when_ready(port, log):
    deadline = time.monotonic() + 90
    while True:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            files = fs.S3FileSystem(
                access_key="admin",
                secret_key="admin",
                region=REGION,
                endpoint_override=f"127.0.0.1:{port}",
                scheme="http",
                allow_bucket_creation=True,
            )
            for bucket in (PRIVATE, PUBLIC):
                files.create_dir(bucket)
            with files.open_output_stream(f"{PRIVATE}/ready") as file:
                file.write(b"ready")
            return S3(f"http://127.0.0.1:{port}", files)
        except OSError:
            assert time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.05)
