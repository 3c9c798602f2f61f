"""The files of the released 0.1.0, from the repository's history."""

import io
import subprocess
import tarfile

import pytest
from doc_examples import CHECKOUT

COMMIT = "f7c91f8"


def check_out(folder, *paths):
    archive = subprocess.run(["git", "archive", COMMIT, *paths], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"this checkout lacks commit {COMMIT}, the release of 0.1.0. Clone the repository with"
            f' its history, or run "git fetch --unshallow". Git said: {archive.stderr.decode()}',
            pytrace=False,
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder
