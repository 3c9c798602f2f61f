"""What the Docker image runs, with no Docker engine."""

import re
import shutil

import pytest
import yaml
from doc_examples import CHECKOUT
from new_machine import NewMachine
from servers import Cluster

from pg_retention import builder

DOCKER = CHECKOUT / "docker"
(SERVICE,) = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"].values()
FIRST_START = DOCKER / "create-extensions.sh"


def test_compose_has_no_default_password_and_no_port_beyond_loopback():
    assert SERVICE["environment"]["POSTGRES_PASSWORD"].startswith("${POSTGRES_PASSWORD:?")
    assert [port.split(":")[0] for port in SERVICE["ports"]] == ["127.0.0.1"]


def test_the_data_stays_in_a_volume_with_the_image_alone_and_under_compose():
    assert "PGDATA" not in (DOCKER / "Dockerfile").read_text()
    (volume,) = SERVICE["volumes"]
    assert SERVICE["environment"]["PGDATA"].startswith(volume.split(":")[1] + "/")


def build_context(folder):
    """The files that the image's build can see."""
    for pattern in re.findall(r"(?m)^!(.*)", (DOCKER / "Dockerfile.dockerignore").read_text()):
        for path in CHECKOUT.glob(pattern):
            (copy := folder / path.relative_to(CHECKOUT)).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    return folder


def build(machine):
    """Run the image's install script, with every path under the machine's root and no apt-get."""
    major = str(machine.cluster.installation.major_version)
    machine.add_pg_config(machine.root / f"usr/lib/postgresql/{major}/bin/pg_config")
    machine.add_program(machine.programs / "apt-get", "true")
    source = build_context(machine.root / "source")
    script = source / "docker/install.sh"
    script.write_text(re.sub(r"(?<![\w.!}*-])/", f"{machine.root}/", script.read_text()))
    machine.run(f"sh {script} {source}", machine.root, PG_MAJOR=major)
    shutil.rmtree(source)


@pytest.mark.packaging
@pytest.mark.pg_cron
def test_the_image_builds_and_starts_as_compose_has_it(tmp_path):
    def chosen(text):
        return text.replace("${POSTGRES_DB:-postgres}", "app")

    settings = dict(chosen(word).removeprefix("--").split("=") for word in SERVICE["command"][1:])
    # The cluster has a socket of its own.
    del settings["cron.host"]
    names = ("POSTGRES_DB", "PGUSER", "PGDATABASE")
    variables = {name: chosen(SERVICE["environment"][name]) for name in names}
    with Cluster(settings=settings) as cluster:
        machine = NewMachine(cluster, tmp_path)
        build(machine)
        start = f"createdb app; {FIRST_START}; pg-retention status"
        machine.run(start, tmp_path, POSTGRES_USER="postgres", **variables)
        assert {"pg_retention", "pg_cron"} <= machine.extensions_in("app")


@pytest.mark.pg_cron
def test_without_compose_pg_cron_goes_into_its_own_database(tmp_path):
    with Cluster() as cluster:
        machine = NewMachine(cluster, tmp_path)
        builder.write_extension(cluster.extension_directory)
        variables = {"POSTGRES_USER": "postgres", "POSTGRES_DB": "app"}
        machine.run(f"createdb app; {FIRST_START}", tmp_path, **variables)
        assert "pg_retention" in machine.extensions_in("app")
        assert "pg_cron" in machine.extensions_in("postgres")
