"""The manual's commands that install something, each run as it is written."""

import pytest
from doc_examples import CHECKOUT, blocks_for
from new_machine import NewMachine
from servers import Cluster

pytestmark = pytest.mark.packaging

CREATE = "psql -X -c 'CREATE EXTENSION pg_retention CASCADE'"


@pytest.fixture
def machine(tmp_path):
    with Cluster(settings={"fsync": "off"}) as cluster:
        yield NewMachine(cluster, tmp_path)


def test_pip(request, machine):
    """One shell follows the guides to installing and to offloading."""
    steps = [block.code for block in blocks_for(request)]
    use = ["cd", CREATE, "pg-retention offload cold --dry-run"]
    assert "There are no archives" in machine.run("\n".join(steps + use), CHECKOUT)


def test_make(request, machine):
    for block in blocks_for(request):
        machine.remove_extension_files()
        machine.run(block.code, CHECKOUT)
        assert "CREATE EXTENSION" in machine.run(CREATE, CHECKOUT)
        machine.run("psql -X -c 'DROP EXTENSION pg_retention'", CHECKOUT)
