"""Put the planner into the extension's script, in a form that a new connection loads fast."""

import ast
import base64
import hashlib
import marshal
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from types import CodeType
from typing import cast

# The source of each module, by the parts of its path.
Modules = Mapping[tuple[str, ...], str]

# The planner's modules import each other through an `__import__` of their own. That is quicker than
# importlib, and leaves the interpreter, which other functions share, as it was.
_LOADER = """\
planner = SD.get("planner")
if planner is None:
    import binascii, builtins, gc, marshal, sys, zlib

    is_compiled = (sys.implementation.cache_tag, sys.version_info.releaselevel) == {python}
    stored, loaded = {{}}, {{}}

    def read_folder(folder):
        form = "bytecode" if is_compiled else "source"
        # Calling the function would parse its text, which takes longer than reading it.
        function = f"'retention._planner_{{form}}_{{folder}}'::pg_catalog.regproc"
        (row,) = plpy.execute(f"SELECT pg_catalog.pg_get_functiondef({{function}}) AS text")
        words = row["text"].split("'")[1].split(" ")
        stored[folder] = dict(zip(words[::2], words[1::2]))

    def load(name):
        folder = name.split(".")[1]
        if folder not in stored:
            read_folder(folder)
        if name not in stored[folder]:
            raise ModuleNotFoundError(f"the planner has no module {{name}}", name=name)
        module = type(sys)(name)
        module.__package__, module.__builtins__ = f"{package}.{{folder}}", own_builtins
        # Loading makes many objects and no garbage.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            code = zlib.decompress(binascii.a2b_base64(stored[folder][name]))
            exec(marshal.loads(code) if is_compiled else compile(code, name, "exec"), vars(module))
        finally:
            if was_collecting:
                gc.enable()
        loaded[name] = module
        return module

    def own_import(name, globals=None, locals=None, fromlist=(), level=0):
        if not level:
            return __import__(name, globals, locals, fromlist)
        name = f"{{globals['__package__'].rsplit('.', level - 1)[0]}}.{{name}}".rstrip(".")
        module = loaded.get(name) or load(name)
        if name == module.__package__:
            for part in fromlist:
                setattr(module, part, own_import(part, vars(module), level=1))
        return module

    own_builtins = {{**vars(builtins), "__import__": own_import}}
    planner = SD["planner"] = load("{package}.api")"""

_FOLDER = """\
CREATE OR REPLACE FUNCTION retention._planner_{form}_{folder}()
RETURNS text
LANGUAGE sql
AS $$ SELECT text '{words}' $$;
"""

# What these names of `typing` come to once annotations are gone. That module is slow to import.
_UNTYPED = {
    "Any": "Any = object",
    "NamedTuple": "from ..base.records import Record as NamedTuple",
    "NewType": "NewType = lambda *_: lambda value: value",
    "TYPE_CHECKING": "TYPE_CHECKING = False",
    "TypeVar": "TypeVar = lambda *_, **__: object",
    "TypedDict": "TypedDict = lambda *_, **__: dict",
    "cast": "cast = lambda _, value: value",
}

_RECORD = """\
__slots__ = ()
def __new__(_cls, {names}): return tuple.__new__(_cls, ({names}))"""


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
            words += [name, content]
        return " ".join(words)

    code = (
        _FOLDER.format(form=form, folder=folder, words=packed(folder, content_of))
        for form, content_of in (("source", _source), ("bytecode", bytecode))
        for folder in folders
    )
    # Bytecode changes only between minor versions, and between their pre-releases.
    is_final = sys.version_info.releaselevel == "final"
    python = (sys.implementation.cache_tag, "final") if is_final else None
    loader = _LOADER.format(python=python, package=package)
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
    _drop_unused_imports(tree)
    return _marshalled(compile(tree, name, "exec"))


def _marshalled(code: CodeType) -> bytes:
    """The same in every build, though marshal notes which objects the process shares.

    Format 2 does not, but is slower to load. So we marshal a copy that has been through it. That
    shares nothing but its names, all of which a second copy shares too.
    """
    # A process has one of each such character, and marshal also notes whether it is interned.
    for character in map(chr, range(256)):
        sys.intern(character)
    copies = [marshal.loads(marshal.dumps(code, 2)) for _ in range(2)]
    return marshal.dumps(copies[0])


def _drop_unused_imports(tree: ast.Module) -> None:
    """A module that only annotations named need not be loaded. `__all__` has names as text."""
    used = {getattr(node, "id", None) or getattr(node, "value", None) for node in ast.walk(tree)}
    for statement in list(tree.body):
        if isinstance(statement, ast.ImportFrom):
            statement.names = [n for n in statement.names if (n.asname or n.name) in used]
            if not statement.names:
                tree.body.remove(statement)


def _is_for_readers(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__"
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _untyped(statement: ast.stmt) -> list[ast.stmt]:
    """A NamedTuple becomes a Record, and a TypedDict, which has only bare fields, a dict."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "typing":
        plain = (_UNTYPED.get(a.name, f"from typing import {a.name}") for a in statement.names)
        return ast.parse("; ".join(plain)).body
    if not isinstance(statement, ast.ClassDef):
        return [statement]
    fields = [part for part in statement.body if isinstance(part, ast.AnnAssign)]
    methods = [part for part in statement.body if not isinstance(part, ast.AnnAssign)]
    defaults = [field.value for field in fields if field.value]
    if [ast.unparse(base) for base in statement.bases] == ["NamedTuple"]:
        names = "".join(f"{ast.unparse(field.target)}, " for field in fields)
        slots, constructor = ast.parse(_RECORD.format(names=names)).body
        cast(ast.FunctionDef, constructor).args.defaults = defaults
        statement.body = [slots, constructor, *methods]
    elif statement.bases and not (methods or defaults):
        return ast.parse(f"{statement.name} = dict").body
    return [statement]
