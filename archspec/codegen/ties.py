"""The last lines of a model's `__init__`, which tie its shared weights."""

from collections.abc import Iterator
from itertools import groupby

from archspec.codegen.imports import Imports
from archspec.codegen.names import WIDTH, attribute
from archspec.graph.ir import Graph, Path
from archspec.graph.ties import sharing

_ROOM = WIDTH - 8  # in a method's body


def tie_lines(graph: Graph, imports: Imports) -> list[str]:
    """None for a module, or for a model that shares nothing."""
    paths = [path for path, _ in graph.walk()] if graph.ties else []
    stops = {p[:at]: step + 1 for p in paths for at, step in enumerate(p) if isinstance(step, int)}
    lines = []
    for first, others in sharing(graph).items():
        tie, uses = imports.use("archspec.nn.tie"), list(_arguments([first, *others], stops))
        line = f"{tie}({', '.join(uses)})"
        lines += [line] if len(line) <= _ROOM else [f"{tie}(", *(f"    {u}," for u in uses), ")"]
    return lines


def _arguments(paths: list[Path], stops: dict[Path, int]) -> Iterator[str]:
    """`*self.body` for a repeat, and `*(each.attn for each in self.body[2:5])` for parts of one."""

    def run(item: tuple[int, Path]) -> object:
        repeat, index, rest = _at_last_index(item[1])
        return (repeat, index - item[0], rest) if repeat else item

    for _, items in groupby(enumerate(paths), run):
        first, *others = (path for _, path in items)
        if not others:
            yield attribute(first)
            continue
        repeat, start, rest = _at_last_index(first)
        stop = start + 1 + len(others)
        part = f"[{start or ''}:{'' if stop == stops[repeat] else stop}]".replace("[:]", "")
        layers = attribute(repeat) + part
        inner = attribute(rest).removeprefix("self")
        yield f"*(each{inner} for each in {layers})" if rest else f"*{layers}"


def _at_last_index(path: Path) -> tuple[Path, int, Path]:
    for at, step in reversed(list(enumerate(path))):
        if isinstance(step, int):
            return path[:at], step, path[at + 1 :]
    return (), 0, path
