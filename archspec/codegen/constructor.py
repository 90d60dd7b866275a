"""The body of a class's `__init__`: its layers, nested so that checkpoint keys are node paths."""

from collections.abc import Iterator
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
    parts = list(_list_parts(items))
    whole = " + ".join(f"[{', '.join(part)}]" for part in parts)
    if is_uniform := len(set(items)) == 1 < len(items):
        whole = parts[0][0]
    if indent + len(line := f"{start}nn.ModuleList({whole}){end}") <= WIDTH:
        return [line]
    inner = []
    for number, part in enumerate(parts):
        opening, closing = ("", "") if is_uniform else ("+ [" if number else "[", "]")
        if indent + 4 + len(line := f"{opening}{', '.join(part)}{closing}") <= WIDTH:
            inner.append(line)
        else:
            pieces = ",\n".join(part).replace(" for _ in", "\nfor _ in").split("\n")
            inner += pieces if is_uniform else _wrapped(opening, pieces, closing)
    return _wrapped(f"{start}nn.ModuleList(", inner, ")" + end)


def _list_parts(calls: list[Any]) -> Iterator[list[str]]:
    """A comprehension for each run of equal calls, and a plain list for the calls between."""
    runs = [(call, len(list(same))) for call, same in groupby(calls)]
    for is_single, group in groupby(runs, key=lambda run: run[1] == 1):
        if is_single:
            yield [call for call, _ in group]
        else:
            yield from ([f"{call} for _ in range({count})"] for call, count in group)


def _wrapped(opening: str, inner: list[str], closing: str) -> list[str]:
    return [opening, *(f"    {line}" for line in inner), closing]


def _annotation(column: tuple[object, ...]) -> str:
    def of(value: object) -> str:
        if isinstance(value, tuple):
            return f"tuple[{', '.join(map(of, value))}]"
        return next((t.__name__ for t in (bool, int, float, str) if isinstance(value, t)), "None")

    return " | ".join(dict.fromkeys(map(of, column)))
