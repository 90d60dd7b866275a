"""A constructor's arguments, and the expression that gives a value in each instance of its class.

An expression is only a candidate until it has been worked out for every instance.
"""

import ast
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

from archspec.codegen.merge import Rows
from archspec.codegen.names import Names, literal
from archspec.codegen.sizes import CannotEvaluate, Size, eval_traced, is_traced, parse, text_of
from archspec.graph.ir import Graph
from archspec.graph.types import EdgeType
from archspec.spec.expressions import is_expression, names_in
from archspec.spec.schema import ModuleDecl

REQUIRED: Any = object()  # in place of a default
_PAIRS = {"grid": ("rows", "cols"), "size": ("height", "width")}


@dataclass
class Argument:
    values: list[Any]  # by row
    default: Any = REQUIRED
    size: tuple[str, str] | None = None  # the input and the size of it that this is
    param: str = ""  # or the module's parameter
    usual: str = ""  # the expression that is that parameter's default
    is_local: bool = False  # it always has that value, so no caller passes it
    is_used: bool = False

    @property
    def is_own(self) -> bool:
        """Whether it was added for a value that nothing in the module's declaration gives."""
        return not self.size and not self.param


class Arguments:
    """All that a constructor could take by name. It does take those that its lines have used."""

    def __init__(self, instances: list[Graph], module: ModuleDecl | None, names: Names) -> None:
        self.instances, self.names = instances, names
        self.all: dict[str, Argument] = {}
        self._sizes: dict[tuple[str, str], str] = {}
        self.params: dict[str, str] = {}  # the name of each parameter here
        if module:
            self._add_sizes(module)
            self._seen: set[str] = set()
            for param in module.params:
                self._add_param(param, module)

    def taken(self) -> dict[str, Argument]:
        """The constructor's parameters, in order."""

        def rank(name: str) -> tuple[bool, int]:
            argument = self.all[name]
            size = argument.size[1] if argument.size else ""
            is_count = argument.default is REQUIRED and type(argument.values[0]) is int
            kinds = [
                size in ("width", "channels"),
                is_count and not size,
                size in _PAIRS,
                size,
                True,
            ]
            return argument.default is not REQUIRED, list(map(bool, kinds)).index(True)

        used = [name for name, each in self.all.items() if each.is_used and not each.is_local]
        return {name: self.all[name] for name in sorted(used, key=rank)}

    def traced(self, name: str, row: int) -> Any:
        value = self.all[name].values[row]
        if type(value) is tuple:
            return tuple(Size.named(f"{name}[{i}]", item) for i, item in enumerate(value))
        return Size.named(name, value) if type(value) is int else value

    def traced_input(self, port: str, row: int) -> EdgeType:
        kind = self.instances[row].inputs[port]
        names = {size: self._sizes.get((port, size)) for size in sizes_of(kind)}
        return with_sizes(kind, {size: self.traced(n, row) for size, n in names.items() if n})

    def spec_value(self, name: str, row: int) -> Any:
        """What `$name` stands for, if it is a parameter or an input."""
        graph = self.instances[row]
        if name in self.params:
            return self.traced(self.params[name], row)
        return self.traced_input(name, row) if name in graph.inputs else graph.params[name]

    def width_of(self, port: str) -> str | None:
        return self._sizes.get((port, "width"))

    def values(self, text: str, rows: Iterable[int]) -> dict[int, Any] | None:
        with suppress(CannotEvaluate):
            return {r: eval_traced(parse(text), lambda n, r=r: self.all[n].values[r]) for r in rows}  # type: ignore[misc]
        return None

    def find(self, values: Mapping[int, Any], candidates: Iterable[str]) -> str | None:
        """The first candidate that gives each row its value."""
        texts = dict.fromkeys(candidates)
        return next((t for t in texts if repr(self.values(t, values)) == repr(dict(values))), None)

    def use(self, text: str) -> str:
        for argument in (self.all[name] for name in _names(text)):
            if not argument.is_used:
                argument.is_used = True
                if argument.is_local:
                    self.use(argument.usual)
        return text

    def text(
        self,
        values: Mapping[int, Any],
        traced: Iterable[Any],
        hints: Iterable[str],
        names: list[str],
        default: Any = REQUIRED,
        is_named: bool = False,
    ) -> str:
        """The source for a value: its expression, else a literal, else an argument of its own.

        `hints` are parameters that it may be. A new argument gets the first free one of `names`.
        """
        varying = [self.params[p] for p in hints if p in self.params]
        varying = [name for name in varying if not is_constant(self.all[name].values)]
        texts = list(dict.fromkeys(map(text_of, filter(is_traced, traced))))
        if text := self.find(values, [*texts, *varying, *either(texts)]):
            return self.use(text)
        if is_constant(values.values()) and not is_named:
            return literal(next(iter(values.values())))
        if text := self.find(values, [name for name in names if name in self.all]):
            return self.use(text)
        if default is REQUIRED and len(values) < len(self.instances):
            first = next(iter(values.values()))
            default = type(first)() if type(first) in (bool, int, float) else None
        return self._add_own(names, values, default)

    def condition(self, rows: Rows, others: Rows, candidates: Iterable[str]) -> str | None:
        """The first candidate that is true in `rows` and false in `others`."""
        for text in dict.fromkeys(candidates):
            values = self.values(text, rows | others)
            if values and all(bool(value) == (row in rows) for row, value in values.items()):
                return text
        return None

    def flags(self) -> list[str]:
        own = {name: argument for name, argument in self.all.items() if argument.is_own}
        return [name for name, each in own.items() if type(each.values[0]) is bool]

    def add_flag(self, name: str, rows: Rows, others: Rows, default: bool = False) -> str:
        return self._add_own([name], {row: row in rows for row in rows | others}, default)

    def _add_own(self, names: list[str], values: Mapping[int, Any], default: Any) -> str:
        name = self.names.fresh(next((n for n in names if n not in self.names.taken), names[-1]))
        column = [values.get(row, default) for row in range(len(self.instances))]
        self.all[name] = Argument(column, default, is_used=True)
        return name

    def _add_sizes(self, module: ModuleDecl) -> None:
        """`width`, `grid` and `prefix` for the first input, and `cond_width` for another."""
        for position, port in enumerate(name.rstrip("?") for name in module.inputs):
            rows = [sizes_of(g.inputs[port]) if port in g.inputs else {} for g in self.instances]
            for size in dict.fromkeys(size for row in rows for size in row):
                zero = (0, 0) if size in _PAIRS else 0
                values = [row.get(size, zero) for row in rows]
                if not any(values):
                    continue
                name = f"{port}_{size}" if position else size
                if name in module.params:
                    is_same = str(module.params[name].default).strip() == f"${port}.{size}"
                    if not is_same or values != [g.params[name] for g in self.instances]:
                        name = f"in_{name}"
                name = self._sizes[port, size] = self.names.fresh(name)
                default = zero if zero in values else REQUIRED
                self.all[name] = Argument(values, default, size=(port, size))

    def _add_param(self, param: str, module: ModuleDecl) -> None:
        """One whose default is an expression that holds in every instance becomes a local."""
        if param in self._seen or param not in module.params:
            return
        self._seen.add(param)
        values = [graph.params[param] for graph in self.instances]
        if not all(type(value) in (bool, int, float, str) for value in values):
            return
        default, usual = module.params[param].default, ""
        if is_expression(default):
            for other in names_in(default):
                self._add_param(other, module)
            with suppress(CannotEvaluate):
                traced = eval_traced(parse(default), lambda name: self.spec_value(name[1:], 0))
                usual = text_of(traced) if is_traced(traced) else ""
        is_local = bool(usual and self.find(dict(enumerate(values)), [usual]))
        if is_local and usual in self.all:
            self.params[param] = usual
            return
        default = next((value for value in values if value == default), REQUIRED)
        name = self.params[param] = self.names.fresh(param)
        self.all[name] = Argument(values, default, param=param, usual=usual, is_local=is_local)


def either(texts: list[str]) -> list[str]:
    """For two expressions, each choice between them by a size that only one reads."""
    if len(texts) != 2:
        return []
    return [
        f"{this} if {name} else {that}"
        for this, that in (texts, texts[::-1])
        for name in _names(this)
        if name not in _names(that)
    ]


def _names(text: str) -> list[str]:
    return [node.id for node in ast.walk(parse(text)) if isinstance(node, ast.Name)]


def is_constant(values: Iterable[object]) -> bool:
    return len(set(map(repr, values))) == 1


def sizes_of(kind: EdgeType) -> dict[str, Any]:
    sizes = {field.name: getattr(kind, field.name) for field in fields(kind)}
    sizes = {name: value for name, value in sizes.items() if isinstance(value, int)}
    for name, (first, second) in _PAIRS.items():
        if first in sizes and second in sizes:
            sizes[name] = sizes.pop(first), sizes.pop(second)
    return sizes


def with_sizes(kind: EdgeType, sizes: Mapping[str, Any]) -> EdgeType:
    changes: dict[str, Any] = {}
    for name, value in sizes.items():
        changes |= dict(zip(_PAIRS[name], value, strict=True)) if name in _PAIRS else {name: value}
    return replace(kind, **changes)
