"""Copying definitions out of their modules, with all that they use, into one source text."""

import ast
import inspect
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from archspec import InputError


@dataclass
class Inlined:
    """Each definition comes after those that it uses. Other libraries stay imports."""

    packages: frozenset[str]  # those to copy from
    imports: set[str] = field(default_factory=set)
    definitions: dict[str, str] = field(default_factory=dict)
    _homes: dict[str, str] = field(default_factory=dict)

    def add(self, module: str, name: str, decorated: bool = True) -> None:
        """Make `name` mean what it does in `module`."""
        text, statements = _top_level(module)
        match statement := statements.get(name):
            case ast.ImportFrom(str() as origin, aliases):
                [alias] = [alias for alias in aliases if name == (alias.asname or alias.name)]
                if origin.partition(".")[0] not in self.packages:
                    self.imports.add(ast.unparse(ast.ImportFrom(origin, [alias], 0)))
                    return
                self.add(origin, alias.name)
                if alias.asname:
                    self.definitions[name] = f"{name} = {alias.name}"
            case ast.Import(aliases):
                if name in self.packages:
                    message = f"{module} uses `import {name}` in code that an export must copy"
                    raise InputError(
                        f"{message}\n  hint: write `from {name}... import NAME` for it"
                    )
                self.imports.add(ast.unparse(ast.Import(aliases)))
            case ast.stmt() if self._homes.get(name) != module:
                if self._homes.setdefault(name, module) != module:
                    homes = f"both {module} and {self._homes[name]}"
                    raise InputError(f"{homes} define `{name}`\n  hint: rename yours")
                decorators = getattr(statement, "decorator_list", [])
                start = (decorators[0] if decorators and decorated else statement).lineno
                source = "\n".join(text.splitlines()[start - 1 : statement.end_lineno])
                for used in _names_in(ast.walk(ast.parse(source))):
                    self.add(module, used)
                self.definitions[name] = source


@cache
def _top_level(module: str) -> tuple[str, dict[str, ast.stmt]]:
    """A module's text, and the statement that binds each of its names."""
    text = inspect.getsource(sys.modules[module])
    statements: dict[str, ast.stmt] = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.AnnAssign(ast.Name(name)):
                names = [name]
            case ast.Assign(targets):
                names = _names_in(node for target in targets for node in ast.walk(target))
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                names = [alias.asname or alias.name.partition(".")[0] for alias in aliases]
            case _:
                names = []
        statements |= dict.fromkeys(names, statement)
    return text, statements


def _names_in(nodes: Iterable[ast.AST]) -> list[str]:
    return list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)))
