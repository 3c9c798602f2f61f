"""Put the planner into the extension's script, in a form that a new connection loads fast."""

import ast
import base64
import hashlib
import marshal
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import cache

# The source of each module, by the parts of its path.
Modules = Mapping[tuple[str, ...], str]

# Later formats record which objects the building process shares, so two builds would differ.
_MARSHAL_FORMAT = 2

_LOADER = """\
planner = SD.get("planner")
if planner is None:
    import binascii, gc, importlib.machinery, marshal, sys, zlib

    is_compiled = (sys.implementation.cache_tag, sys.version_info.releaselevel) == {python}

    class Finder:
        form = "bytecode" if is_compiled else "source"
        modules = {{"{package}": ("package", "")}}

        def find_spec(self, name, path=None, target=None):
            top, _, folder = name.partition(".")
            if top == "{package}" and folder in {folders} and name not in self.modules:
                # Calling the function would parse its text, which takes longer than reading it.
                function = f"'retention._planner_{{self.form}}_{{folder}}'::pg_catalog.regproc"
                (row,) = plpy.execute(f"SELECT pg_catalog.pg_get_functiondef({{function}}) AS text")
                words = row["text"].split("'")[1].split(" ")
                self.modules.update(zip(words[::3], zip(words[1::3], words[2::3])))
            if name in self.modules:
                kind, _ = self.modules[name]
                return importlib.machinery.ModuleSpec(name, self, is_package=kind == "package")

        def create_module(self, spec):
            return None

        def exec_module(self, module):
            _, code = self.modules[module.__name__]
            # Loading makes many objects and no garbage.
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                if code:
                    code = zlib.decompress(binascii.a2b_base64(code))
                    is_source = self.form == "source"
                    exec(compile(code, module.__name__, "exec") if is_source
                         else marshal.loads(code), vars(module))
            finally:
                if was_collecting:
                    gc.enable()

    sys.meta_path.insert(0, Finder())
    planner = SD["planner"] = importlib.import_module("{package}.api")"""

_FOLDER = """\
CREATE OR REPLACE FUNCTION retention._planner_{form}_{folder}()
RETURNS text
LANGUAGE sql
AS $$ SELECT text '{words}' $$;
"""

# What these names of `typing` come to once annotations are gone. That module is slow to import.
_UNTYPED = {
    "Any": "Any = object",
    "NamedTuple": "from collections import namedtuple",
    "NewType": "NewType = lambda *_: lambda value: value",
    "TYPE_CHECKING": "TYPE_CHECKING = False",
    "TypeVar": "TypeVar = lambda *_, **__: object",
    "TypedDict": "TypedDict = lambda *_, **__: dict",
    "cast": "cast = lambda _, value: value",
}


def embed(definitions: str, modules: Modules) -> str:
    """The planner's name changes with its content, so that open sessions see an update."""
    package = "retention_planner_" + hashlib.sha256(repr(modules).encode()).hexdigest()[:16]
    folders = sorted({parts[0] for parts in modules if len(parts) > 1})

    def packed(folder: str, content_of: Callable[[str, str], bytes]) -> str:
        words = []
        for parts in (parts for parts in modules if parts[0] == folder):
            name = ".".join((package, *parts)).removesuffix(".__init__")
            # Encoded, because CREATE EXTENSION rewrites the text that it gets.
            content = base64.b64encode(zlib.compress(content_of(modules[parts], name))).decode()
            words += [name, "package" if parts[-1] == "__init__" else "module", content]
        return " ".join(words)

    code = (
        _FOLDER.format(form=form, folder=folder, words=packed(folder, content_of))
        for form, content_of in (("source", _source), ("bytecode", bytecode))
        for folder in folders
    )
    # Bytecode changes only between minor versions, and between their pre-releases.
    is_final = sys.version_info.releaselevel == "final"
    python = (sys.implementation.cache_tag, "final") if is_final else None
    loader = _LOADER.format(python=python, package=package, folders=tuple(folders))
    return definitions.replace("#include loader", loader).replace(
        "-- #include modules", "".join(code)
    )


def _source(source: str, _name: str) -> bytes:
    return source.encode()


@cache
def bytecode(source: str, name: str) -> bytes:
    """Compile without what only readers and the type checker use."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)):
            node.body = [part for part in node.body if not _is_for_readers(part)] or node.body
    tree.body = [plain for statement in tree.body for plain in _untyped(statement)]
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign):
            node.annotation = ast.copy_location(ast.Name("object", ast.Load()), node)
        if isinstance(node, (ast.expr, ast.stmt)):
            # Tracebacks keep their lines. Columns would be a quarter of the whole.
            node.col_offset = node.end_col_offset = 0
    return marshal.dumps(compile(tree, name, "exec"), _MARSHAL_FORMAT)


def _is_for_readers(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__"
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _untyped(statement: ast.stmt) -> list[ast.stmt]:
    """A NamedTuple becomes a namedtuple, and a TypedDict, which has only bare fields, a dict."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "typing":
        plain = (_UNTYPED.get(a.name, f"from typing import {a.name}") for a in statement.names)
        return ast.parse("; ".join(plain)).body
    if not isinstance(statement, ast.ClassDef):
        return [statement]
    fields = [part for part in statement.body if isinstance(part, ast.AnnAssign)]
    methods = [part for part in statement.body if not isinstance(part, ast.AnnAssign)]
    defaults = [ast.unparse(field.value) for field in fields if field.value]
    if [ast.unparse(base) for base in statement.bases] == ["NamedTuple"]:
        names = [ast.unparse(field.target) for field in fields]
        base = f"namedtuple({statement.name!r}, {names}, defaults=[{', '.join(defaults)}])"
        statement.bases = [ast.parse(base, mode="eval").body]
        statement.body = [*ast.parse("__slots__ = ()").body, *methods]
    elif statement.bases and not (methods or defaults):
        return ast.parse(f"{statement.name} = dict").body
    return [statement]
