"""Assemble the extension's files from sql/ and plpython/. Standard library only, for `make`."""

import base64
import hashlib
import json
import marshal
import re
import runpy
import sys
import zlib
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "extension" if (_PACKAGE / "extension").is_dir() else _PACKAGE.parent

_LOADER = """\
planner = SD.get("planner")
if planner is None:
    import binascii, importlib.machinery, marshal, sys, zlib

    class Finder:
        modules = {modules}

        def find_spec(self, name, path=None, target=None):
            if name in self.modules:
                is_package = any(other.startswith(name + ".") for other in self.modules)
                return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

        def create_module(self, spec):
            return None

        def exec_module(self, module):
            source, bytecode = map(binascii.a2b_base64, self.modules[module.__name__])
            if (sys.implementation.cache_tag, sys.version_info.releaselevel) == {python}:
                code = marshal.loads(zlib.decompress(bytecode))
            else:
                code = compile(zlib.decompress(source), module.__name__, "exec")
            exec(code, vars(module))

    sys.meta_path.append(Finder())
    planner = SD["planner"] = importlib.import_module("{package}.api")"""


# SET clauses are stored as they would be printed, and the routines compare them.
_PREAMBLE = """\\echo Use "{command}" to load this file. \\quit
SET LOCAL quote_all_identifiers = off;
"""


class BuildError(Exception):
    """The sources break a rule that updates depend on."""


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _planner_loader(sources: Path) -> str:
    """Embed the planner, under a name that changes with it so that open sessions see an update."""
    root = sources / "plpython" / "retention_planner"
    modules = {
        path.relative_to(root).with_suffix("").parts: _read(path)
        for path in sorted(root.rglob("*.py"))
    }
    package = "retention_planner_" + _digest(repr(modules))[:16]
    named = {
        ".".join((package, *parts)).removesuffix(".__init__"): source
        for parts, source in modules.items()
    }
    # Compiling takes a fifth of a short call, so a server with this Python is spared it.
    packed = {
        name: (_packed(source.encode()), _packed(_bytecode(source, name)))
        for name, source in named.items()
    }
    # Bytecode changes only between minor versions, and between their pre-releases.
    is_final = sys.version_info.releaselevel == "final"
    python = (sys.implementation.cache_tag, "final") if is_final else None
    return _LOADER.format(modules=packed, python=python, package=package)


def _bytecode(source: str, name: str) -> bytes:
    # Later formats record which objects the building process shares, so two builds would differ.
    return marshal.dumps(compile(source, name, "exec"), 2)


def _packed(content: bytes) -> str:
    """Encode it, because PL/Python and CREATE EXTENSION both rewrite the text that they get."""
    return base64.b64encode(zlib.compress(content)).decode()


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


def extension_files(sources: Path = SOURCES) -> dict[str, str]:
    """Return the content of each file that belongs in the server's extension directory."""
    sql, current = sources / "sql", version(sources)
    schema = _sql_files(sql / "schema")
    definitions = "\n".join(
        [*_sql_files(sql / "routines").values(), *_sql_files(sql / "views").values()]
    ).replace("#include planner", _planner_loader(sources))
    privileges = _read(sql / "privileges.sql")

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


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except (BuildError, OSError) as error:
        sys.exit(str(error))
