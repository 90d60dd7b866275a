"""A hash of the Python that a plugin's op, loss or solver runs.

It covers the definitions that these use, in their own file and in the user's other files. Comments,
docstrings, layout and the file's other definitions do not count.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from symtable import SymbolTable, symtable
from typing import Any

from archspec.graph.canonical import digest
from archspec.plugins import OUR_PACKAGES

_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_EVERYTHING = "*"


@cache  # by the object, so that it stays the hash of the code that was loaded
def source_of(definition: Any) -> tuple[str, str] | None:
    """A class's or a function's hash, and its file. None if Python has not kept the source."""
    module, name = definition.__module__, definition.__qualname__.partition(".")[0]
    package, seen, texts = module.partition(".")[0], set(), set()
    if not _statements(module):
        return None
    pending = [(module, name)]
    while pending:
        module, name = wanted = pending.pop()
        if wanted in seen or not _is_users(module, package):
            continue
        seen.add(wanted)
        for statement in _statements(module):
            for alias, home, original in _imports(statement, module):
                if alias == _EVERYTHING:
                    pending.append((home, name))
                elif name in (alias, _EVERYTHING):
                    pending.append((home, original))
                    texts.add(
                        f"{alias} is {original}"
                        if _is_users(home, package)
                        else f"{alias} is {home}.{original}"
                    )
            if _affects(statement, name):
                texts.add(ast.unparse(statement))
                pending += _uses(statement, module)
    file = getattr(sys.modules[definition.__module__], "__file__", definition.__module__)
    return digest(sorted(texts)), Path(file).name


def _is_users(module: str, package: str) -> bool:
    top = module.partition(".")[0]
    file = _file_of(top)
    is_library = (
        top in OUR_PACKAGES
        or top in sys.stdlib_module_names
        or any(map(Path(file or "").is_relative_to, _LIBRARIES))
    )
    return top == package or not is_library


def _file_of(module: str) -> str | None:
    """Also of one that is only imported once it is needed."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    with suppress(ImportError, ValueError, AttributeError):
        return getattr(find_spec(module), "origin", None)
    return None


def _statements(module: str) -> list[ast.stmt]:
    with suppress(OSError, TypeError, SyntaxError, ValueError):
        return _parsed(Path(_file_of(module)).read_bytes())  # type: ignore[arg-type]
    return []


@cache
def _parsed(text: bytes) -> list[ast.stmt]:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            kept = [s for s in body if not isinstance(s, ast.Pass) and not _is_docstring(s)]
            body[:] = kept or [ast.Pass()]
    return [
        s for s in tree.body if not (isinstance(s, ast.If) and "__name__" in ast.unparse(s.test))
    ]


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _affects(statement: ast.stmt, name: str) -> bool:
    """Whether it binds `name`, or changes what that holds, as `TABLE[key] = ...` does."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return name in (statement.name, _EVERYTHING)
    for node in ast.walk(statement):
        match node:
            case ast.Lambda():
                found = "<lambda>"
            case ast.Name(found, ast.Store()) | ast.FunctionDef(found) | ast.ClassDef(found):
                pass
            case ast.Attribute(ast.Name(found), ctx=ast.Store()) | ast.Subscript(
                ast.Name(found), ctx=ast.Store()
            ):
                pass
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(found), "append" | "extend" | "update"))):
                pass
            case _:
                continue
        if name in (found, _EVERYTHING):
            return True
    return False


def _uses(statement: ast.stmt, module: str) -> Iterator[tuple[str, str]]:
    yield from (
        (module, name) for name in _globals(symtable(ast.unparse(statement), module, "exec"))
    )
    for node in ast.walk(statement):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
            home, _, name = node.value.rpartition(".")  # as in Layer("my_plugin.MyLayer")
            if home in sys.modules:
                yield home, name
        elif isinstance(node, ast.stmt):
            yield from ((home, name) for _, home, name in _imports(node, module))


def _globals(table: SymbolTable) -> set[str]:
    own = {
        symbol.get_name()
        for symbol in table.get_symbols()
        if symbol.is_global() and symbol.is_referenced()
    }
    return own.union(*map(_globals, table.get_children()))


def _imports(statement: ast.stmt, module: str) -> Iterator[tuple[str, str, str]]:
    """Each name that it binds, with the module and the name that this stands for."""
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            yield alias.asname or alias.name.partition(".")[0], alias.name, _EVERYTHING
    elif isinstance(statement, ast.ImportFrom):
        is_package = str(_file_of(module)).endswith("__init__.py")
        written = "." * statement.level + (statement.module or "")
        home = resolve_name(written, module if is_package else module.rpartition(".")[0])
        for alias in statement.names:
            yield alias.asname or alias.name, home, alias.name
            yield alias.asname or alias.name, f"{home}.{alias.name}", _EVERYTHING
    elif isinstance(statement, ast.Try | ast.If):
        for inner in statement.body:
            yield from _imports(inner, module)
