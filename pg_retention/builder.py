"""Assemble the extension's files from sql/ and plpython/. Standard library only, for `make`."""

import base64
import hashlib
import json
import re
import zlib
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "extension" if (_PACKAGE / "extension").is_dir() else _PACKAGE.parent

_LOADER = """\
planner = SD.get("planner")
if planner is None:
    import base64, importlib, importlib.machinery, json, sys, zlib

    class Finder:
        sources = json.loads(zlib.decompress(base64.b64decode("{blob}")))

        def find_spec(self, name, path=None, target=None):
            if name in self.sources:
                is_package = any(other.startswith(name + ".") for other in self.sources)
                return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

        def create_module(self, spec):
            return None

        def exec_module(self, module):
            exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))

    sys.meta_path.append(Finder())
    planner = SD["planner"] = importlib.import_module("{package}")"""


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _planner_loader(sources: Path) -> str:
    """Embed the planner, under a name that changes with it so that open sessions see an update."""
    root = sources / "plpython" / "retention_planner"
    modules = {
        path.relative_to(root).with_suffix("").parts: _read(path)
        for path in sorted(root.rglob("*.py"))
    }
    package = "retention_planner_" + hashlib.sha256(repr(modules).encode()).hexdigest()[:16]
    named = {
        ".".join((package, *parts)).removesuffix(".__init__"): source
        for parts, source in modules.items()
    }
    # Encoded, because PL/Python and CREATE EXTENSION both rewrite the text that they are given.
    blob = base64.b64encode(zlib.compress(json.dumps(named).encode())).decode()
    return _LOADER.format(blob=blob, package=package)


def extension_files(sources: Path = SOURCES) -> dict[str, str]:
    """Return the content of each file that belongs in the server's extension directory."""
    sql = sources / "sql"
    control = _read(sql / "pg_retention.control")
    (version,) = re.findall(r"default_version = '(.+)'", control)
    parts = [
        *(
            p
            for folder in ("schema", "routines", "views")
            for p in sorted((sql / folder).rglob("*.sql"))
        ),
        sql / "privileges.sql",
    ]
    script = "\n".join(map(_read, parts)).replace("#include planner", _planner_loader(sources))
    guard = '\\echo Use "CREATE EXTENSION pg_retention CASCADE" to load this file. \\quit\n'
    return {"pg_retention.control": control, f"pg_retention--{version}.sql": guard + script}


def write_extension(directory: Path, sources: Path = SOURCES) -> list[Path]:
    """Write the extension's files. A running server never sees half of one."""
    directory.mkdir(parents=True, exist_ok=True)
    files = extension_files(sources)
    # The control file goes last, since it announces the scripts.
    names = sorted(files, key=lambda name: name.endswith(".control"))
    for name in names:
        partial = directory / f".{name}.partial"
        partial.write_bytes(files[name].encode())
        partial.chmod(0o644)
        partial.replace(directory / name)
    return [directory / name for name in names]
