"""Assemble the extension's files, and the managed form's scripts, from sql/ and plpython/.

Standard library only, for `make`.
"""

import hashlib
import json
import re
import runpy
import sys
from collections.abc import Collection
from pathlib import Path

from pg_retention.embedding import embed

_PACKAGE = Path(__file__).parent
# A wheel carries the sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "extension" if (_PACKAGE / "extension").is_dir() else _PACKAGE.parent

# SET clauses are stored as they would be printed, and the routines compare them.
_PREAMBLE = """\\echo Use "{command}" to load this file. \\quit
SET LOCAL quote_all_identifiers = off;
"""

# The settings under which PostgreSQL runs an extension's script.
_MANAGED_PREAMBLE = """SET LOCAL search_path = retention, pg_temp;
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = warning;
SET LOCAL standard_conforming_strings = on;
SET LOCAL quote_all_identifiers = off;
"""
# The schema files of a release are frozen, so the managed form leaves these statements out of them.
_CONFIG_DUMP = re.compile(r"(?m)^SELECT pg_catalog.pg_extension_config_dump\('([\w.]+)', ''\);$")
_SUPERUSER_CHECK = re.compile(r"(?s)\ADO \$\$\nBEGIN\n +-- Whoever owns the schema .*?\$\$;")


class BuildError(Exception):
    """The sources break a rule that updates depend on."""


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _with_planner(definitions: str, sources: Path) -> str:
    root = sources / "plpython" / "retention_planner"
    paths = sorted(root.rglob("*.py"))
    modules = {path.relative_to(root).with_suffix("").parts: _read(path) for path in paths}
    return embed(definitions, modules)


def version(sources: Path = SOURCES) -> str:
    """Return the version of both the extension and the command. The control file states it."""
    return _version_in(sources / "sql" / "pg_retention.control")


def _version_in(control: Path) -> str:
    return str(re.findall(r"(?m)^default_version = '(.+)'", _read(control))[0])


def _with_signals(script: str, sources: Path) -> str:
    """Put the SQLSTATE in place of each '@signal@'."""
    codes = runpy.run_path(str(sources / "plpython/retention_planner/base/signals.py"))

    def code(named: re.Match[str]) -> str:
        if named[1].upper() not in codes:
            raise BuildError(f"{named[0]} is not in the planner's base/signals.py")
        return f"'{codes[named[1].upper()]}'"

    return re.sub(r"'@(\w+)@'", code, script)


def _sql_files(folder: Path) -> dict[str, str]:
    paths = sorted(folder.rglob("*.sql"))
    return {path.relative_to(folder).as_posix(): _read(path) for path in paths}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _releases(sources: Path) -> dict[str, dict[str, str]]:
    """Return the digest of each schema file that each released version had."""
    return dict(json.loads(_read(sources / "sql" / "releases.json")))


def _schema_since(release: str, frozen: dict[str, str], schema: dict[str, str]) -> list[str]:
    """Return the schema files that a database at `release` has not run."""
    for name, digest in frozen.items():
        if name not in schema or _digest(schema[name]) != digest:
            raise BuildError(
                f"sql/schema/{name} was changed or removed after the release of {release}\n"
                "HINT: Restore it, and make the change in a new file."
            )
    added = [name for name in schema if name not in frozen]
    if added and list(schema)[len(frozen) :] != added:
        raise BuildError(
            f"sql/schema/{added[0]} sorts before a file of release {release}\n"
            "HINT: Give it the next number, so that updates and fresh installs agree on the order."
        )
    return [schema[name] for name in added]


def _replace_definitions(sources: Path, definitions: str, schema: dict[str, str]) -> str:
    """Fill in sql/update.sql, which brings routines and views from any version to this one."""
    pattern = r"(?i)CREATE\s+(?:OR\s+REPLACE\s+)?(?:FUNCTION|PROCEDURE|VIEW)\s+retention\.(\w+)"
    made_by_schema = ",".join(re.findall(pattern, "\n".join(schema.values())))
    template = _read(sources / "sql" / "update.sql").replace("#include names", made_by_schema)
    return template.replace("#include definitions", definitions)


def _definitions(sources: Path, form: str) -> str:
    """Return the routines and views, with those that differ between the two forms."""
    folders = (sources / "sql" / name for name in ("routines", f"forms/{form}", "views"))
    return "\n".join(text for folder in folders for text in _sql_files(folder).values())


def extension_files(sources: Path = SOURCES) -> dict[str, str]:
    """Return the content of each file that belongs in the server's extension directory."""
    sql, current = sources / "sql", version(sources)
    schema = _sql_files(sql / "schema")
    definitions = _with_planner(_definitions(sources, "extension"), sources)
    privileges = _read(sql / "privileges.sql") + review_script(sources)

    preamble = _PREAMBLE.format(command="CREATE EXTENSION pg_retention CASCADE")
    files = {
        "pg_retention.control": _read(sql / "pg_retention.control"),
        f"pg_retention--{current}.sql": "\n".join(
            [preamble, *schema.values(), definitions, privileges]
        ),
    }
    preamble = _PREAMBLE.format(command="ALTER EXTENSION pg_retention UPDATE")
    for release, frozen in _releases(sources).items():
        added = _schema_since(release, frozen, schema)
        if release != current:
            files[f"pg_retention--{release}--{current}.sql"] = "\n".join(
                [preamble, *added, _replace_definitions(sources, definitions, schema), privileges]
            )
        elif added:
            raise BuildError(
                f"version {current} is released, and sql/schema has new files\n"
                "HINT: Raise default_version in sql/pg_retention.control."
            )
    return {name: _with_signals(text, sources) for name, text in files.items()}


def review_script(sources: Path = SOURCES) -> str:
    """Return the end of an install or an update, which needs the planner."""
    return _read(sources / "sql" / "review.sql")


def form_change_script(sources: Path = SOURCES) -> str:
    return _read(sources / "sql" / "forms" / "change.sql")


def managed_script(has_run: Collection[str] | None, sources: Path = SOURCES) -> str:
    """Return the managed form's install, or its update given the schema files that have run."""
    schema = _sql_files(sources / "sql" / "schema")
    dumped = _CONFIG_DUMP.findall("\n".join(schema.values()))
    installed = json.dumps({"version": version(sources), "schema": list(schema)})
    definitions = (
        _definitions(sources, "managed")
        .replace("#include dumped", ",".join(dumped))
        .replace("#include installed", installed)
    )
    added = [
        _SUPERUSER_CHECK.sub("", _CONFIG_DUMP.sub("", text))
        for name, text in schema.items()
        if name not in (has_run or ())
    ]
    if has_run is None:
        parts = ["CREATE SCHEMA retention;", *added, definitions]
    else:
        parts = [*added, _replace_definitions(sources, definitions, schema)]
    privileges = _read(sources / "sql" / "privileges.sql")
    return _with_signals("\n".join([_MANAGED_PREAMBLE, *parts, privileges]), sources)


def freeze(sources: Path = SOURCES) -> None:
    """Record the current version as released: later ones get an update script from it."""
    extension_files(sources)  # Refuses to freeze a change to what is frozen already.
    schema = _sql_files(sources / "sql" / "schema")
    releases = _releases(sources)
    releases[version(sources)] = {name: _digest(text) for name, text in schema.items()}
    (sources / "sql" / "releases.json").write_text(json.dumps(releases, indent=2) + "\n")


def write_extension(directory: Path, sources: Path = SOURCES) -> list[Path]:
    """Write the extension's files. A running server never sees half of one."""
    files = extension_files(sources)
    directory.mkdir(parents=True, exist_ok=True)
    # The control file goes last, since it announces the scripts.
    names = sorted(files, key=lambda name: name.endswith(".control"))
    for name in names:
        partial = directory / f".{name}.partial"
        partial.write_bytes(files[name].encode())
        partial.chmod(0o644)
        partial.replace(directory / name)
    return [directory / name for name in names]


def remove_extension(directory: Path, sources: Path = SOURCES) -> list[Path]:
    """Remove this version's files. Other versions' stay, for the databases that use them."""
    paths = [directory / name for name in extension_files(sources) if (directory / name).exists()]
    removed = [p for p in paths if p.suffix == ".sql" or _version_in(p) == version(sources)]
    for path in removed:
        path.unlink()
    return removed


def _main(action: str, directory: str = "") -> None:
    if action == "check":
        extension_files()
    else:
        change = {"install": write_extension, "uninstall": remove_extension}[action]
        print(*change(Path(directory)), sep="\n")


def main() -> None:
    try:
        _main(*sys.argv[1:])
    except (BuildError, OSError) as error:
        sys.exit(str(error))
