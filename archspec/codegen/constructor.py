"""The body of a class's `__init__`: its layers, nested so that checkpoint keys are node paths."""

from itertools import groupby
from typing import Any

from archspec.codegen.classes import Class
from archspec.codegen.imports import Imports
from archspec.codegen.names import WIDTH, identifier

INDENT = 8  # of a method's body

Tree = dict[Any, "Tree | str"]  # by name for a group, by index for a repeat


def signature(cls: Class) -> list[str]:
    return [f"{name}: {_annotation(column)}" for name, column in cls.arguments.items()]


def constructor_lines(cls: Class, imports: Imports) -> list[str]:
    tree: Tree = {}
    for index, call in cls.layers.items():
        *parents, last = cls.graph.nodes[index].path
        branch: Any = tree
        for step in parents:
            branch = branch.setdefault(step, {})
        branch[last] = call
    lines = [f"{name} = {text}" for name, text in cls.derived.items()]
    for name, member in tree.items():
        lines += _lines(f"self.{identifier(name)} = ", member, "", INDENT, imports)
    return lines


def _lines(start: str, tree: Tree | str, end: str, indent: int, imports: Imports) -> list[str]:
    """`tree` between `start` and `end`: on one line if that fits, else a member on each."""
    if isinstance(tree, str):
        if indent + len(start + tree + end) <= WIDTH:
            return [start + tree + end]
        callee, _, arguments = tree.partition("(")
        return _wrapped(f"{start}{callee}(", [arguments[:-1]], ")" + end)
    if isinstance(next(iter(tree)), str):
        members = [_lines(f"{name}=", m, ",", indent + 4, imports) for name, m in tree.items()]
        group = imports.use("archspec.nn.Group")
        return _wrapped(f"{start}{group}(", [line for m in members for line in m], ")" + end)
    # An iteration without layers keeps its place, so that the others keep their keys.
    items = [tree.get(index, "nn.Identity()") for index in range(max(tree) + 1)]
    if not all(isinstance(item, str) for item in items):
        members = [_lines("", item, ",", indent + 4, imports) for item in items]
        return _wrapped(f"{start}nn.ModuleList([", [x for m in members for x in m], "])" + end)
    runs = [(call, len(list(same))) for call, same in groupby(items)]
    parts = [f"{call} for _ in range({count})" if count > 1 else f"{call}" for call, count in runs]
    whole = parts[0] if len(runs) == 1 and len(items) > 1 else " + ".join(f"[{p}]" for p in parts)
    if indent + len(line := f"{start}nn.ModuleList({whole}){end}") <= WIDTH:
        return [line]
    return _wrapped(
        f"{start}nn.ModuleList(", whole.replace("] + [", "]\n+ [").split("\n"), ")" + end
    )


def _wrapped(opening: str, inner: list[str], closing: str) -> list[str]:
    return [opening, *(f"    {line}" for line in inner), closing]


def _annotation(column: tuple[object, ...]) -> str:
    def of(value: object) -> str:
        if isinstance(value, tuple):
            return f"tuple[{', '.join(map(of, value))}]"
        return next((t.__name__ for t in (bool, int, float, str) if isinstance(value, t)), "None")

    return " | ".join(dict.fromkeys(map(of, column)))
