"""Diagrams, laid out by Graphviz. A model with skips is bent into a U, so that they run across."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from html import escape
from itertools import pairwise
from pathlib import Path
from textwrap import shorten
from typing import Any

import networkx as nx
lazy import pygraphviz

from archspec.graph.edit_effects import edit_locations
from archspec.graph.ir import Edge, Graph, path_text
from archspec.graph.ir import Path as NodePath
from archspec.graph.op import Cost
from archspec.graph.stages import Stage, stages
from archspec.graph.types import EdgeType, Image, Keys, Scores, Tokens, Vector, dimensions
from archspec.spec.diagnostics import InputError, unknown
from archspec.units import rounded

FORMATS = ("svg", "png", "pdf", "dot")

# A stage of blocks takes the colour of its grid, from the finest to the coarsest.
_GRID_COLOURS = ("#cfe3f5", "#d3ecd3", "#fbe7c0", "#f6d5d5", "#e3d8f0", "#d2ecec")
_INK, _FAINT, _SKIP, _PLAIN = "#2b2f36", "#69707a", "#c2571a", "#f4f5f7"
_FONT = "Helvetica,Arial,sans-serif"

Box = Stage | str  # an input is its name


def draw(model: Graph, node: str | None, kind: str) -> bytes:
    """`model`, or the module at the path `node` in it, as a file in one of FORMATS."""
    if kind not in FORMATS:
        raise InputError(f"cannot draw a .{kind} file\n  hint: choose from .{', .'.join(FORMATS)}")
    diagram = pygraphviz.AGraph(directed=True, strict=False)
    _Diagram(model, _module_path(model, node) if node else (), diagram).fill()
    if kind == "dot":
        return str(diagram.string()).encode()
    with _without_stderr():
        return bytes(
            diagram.draw(format=kind, prog="dot", args="-Gdpi=150" if kind == "png" else "")
        )


@contextmanager
def _without_stderr() -> Iterator[None]:
    """The fontconfig in pygraphviz's wheel warns, from C, about a newer system's sample files."""
    with Path(os.devnull).open("w") as nowhere, os.fdopen(os.dup(2), "w") as before:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(before.fileno(), 2)


def _module_path(model: Graph, name: str) -> NodePath:
    modules = {path_text(p): p for p, n in model.walk() if isinstance(n.callee, Graph)}
    if name not in modules:
        raise unknown("module node", name, modules).as_input_error()
    return modules[name]


class _Diagram:
    def __init__(self, model: Graph, owner: NodePath, diagram: Any) -> None:
        self.model, self.owner = model, owner
        graph = model.module_at(owner)
        self.graph, self.diagram, self.stages = graph, diagram, stages(model, owner)
        boxes: list[Box] = [*graph.inputs, *self.stages]
        self.ids = {box: f"n{number}" for number, box in enumerate(boxes)}
        self.holder = {node.path: stage for stage in self.stages for node in stage.nodes}
        grids = {_grid(s) for s in self.stages if _is_blocks(s)}
        self.grids = sorted(grids, reverse=True)
        self.settings = {stage: _settings(stage) for stage in self.stages if _is_blocks(stage)}
        # A condition that every block reads is named in their boxes: arrows would hide the model.
        self.notes: dict[Box, dict[str, None]] = defaultdict(dict)
        self.arcs: dict[tuple[Box, Box], dict[Edge, None]] = defaultdict(dict)
        for stage in self.stages:
            for edge in (edge for node in stage.nodes for edge in node.inputs.values()):
                source = self._box(edge)
                is_condition = isinstance(edge.type, Vector) and graph.blocks
                if is_condition and not isinstance(stage.nodes[-1].edges[0].type, Vector):
                    self.notes[stage][path_text(edge.source)] = None
                elif source is not stage:
                    self.arcs[source, stage][edge] = None

    def fill(self) -> None:
        cost, diagram = sum((stage.cost for stage in self.stages), Cost()), self.diagram
        totals = f"{rounded(cost.params)} parameters, {rounded(cost.macs)} MACs"
        title = _text([f"<b>{escape(self.graph.name)}</b>", _small(totals), " "])
        diagram.graph_attr.update(label=title, labelloc="t", fontname=_FONT, fontcolor=_INK)
        diagram.graph_attr.update(nodesep=0.5, ranksep=0.2, pad=0.15, newrank=True)
        diagram.node_attr.update(fontname=_FONT, fontsize=11, fontcolor=_INK, color=_FAINT)
        diagram.node_attr.update(shape="box", style="rounded,filled", margin="0.14,0.06")
        diagram.edge_attr.update(fontname=_FONT, fontsize=9, color=_INK, arrowsize=0.6)
        trunk = self._trunk()
        nested_skips = self._nested_skips(trunk)
        column = _columns(trunk, nested_skips)
        read = {source for source, _ in self.arcs}
        for name, kind in self.graph.inputs.items():
            if name in read:
                self._add_end(self.ids[name], name, kind, column.get(name, ""))
        for stage in self.stages:
            self._add_stage(stage, column.get(stage, ""))
        across = {(trunk[start], trunk[end]) for start, end in nested_skips}
        steps = set(pairwise(trunk))
        for (source, target), edges in self.arcs.items():
            style = self._labelled(source, list(edges))
            if (source, target) in across:
                diagram.add_subgraph([self.ids[source], self.ids[target]], rank="same")
                style |= {"minlen": 2}
            elif source in column and target in column and (source, target) not in steps:
                style |= {"constraint": not nested_skips}
            if (source, target) in steps:
                style |= {"weight": 10 if column[source] == column[target] else 1}
            elif (
                source in column and target in column and isinstance(next(iter(edges)).type, Tokens)
            ):
                style |= {"color": _SKIP, "fontcolor": _SKIP, "style": "dashed"}
            rises = column.get(target) == "up" and (source, target) in steps
            self._connect(self.ids[source], self.ids[target], rises, style)
        for name, edge in self.graph.outputs.items():
            source = self._box(edge)
            side = column.get(source, "") if source is trunk[-1] else ""
            self._add_end(f"out_{name}", name, edge.type, side)
            self._connect(self.ids[source], f"out_{name}", side == "up", {"weight": 10})

    def _box(self, edge: Edge) -> Box:
        return self.holder[edge.source] if edge.source else edge.port

    def _trunk(self) -> list[Box]:
        """The longest way from the first input to the first output."""
        end = self._box(next(iter(self.graph.outputs.values())))
        digraph: nx.DiGraph[Box] = nx.DiGraph()
        digraph.add_node(end)
        for arc, edges in self.arcs.items():
            if any(isinstance(edge.type, Tokens | Image) for edge in edges):
                digraph.add_edge(*arc)
        return list(nx.dag_longest_path(digraph.subgraph({end, *nx.ancestors(digraph, end)})))

    def _nested_skips(self, trunk: list[Box]) -> list[tuple[int, int]]:
        """The skips that nest, outermost first, as places in the trunk. They are drawn level."""
        at = {box: index for index, box in enumerate(trunk)}
        skips = [
            (at[source], at[target])
            for source, target in self.arcs
            if source in at and target in at and at[target] - at[source] > 1 and _is_blocks(source)
            if isinstance(next(iter(self.arcs[source, target])).type, Tokens)
        ]
        nested_skips: list[tuple[int, int]] = []
        for start, end in sorted(skips, key=lambda skip: (-skip[1], -skip[0])):
            if not nested_skips or nested_skips[-1][0] < start < end < nested_skips[-1][1]:
                nested_skips.append((start, end))
        return nested_skips

    def _labelled(self, source: Box, edges: list[Edge]) -> dict[str, object]:
        label = ""
        if len(edges) > 1 and all(edge.port == edges[0].port for edge in edges):
            label = f"{len(edges)} skips"
        elif isinstance(source, Stage) and edges[0].source != source.nodes[-1].path:
            label = f"from {path_text(edges[0].source[len(source.path) - 1 :])}"
        elif isinstance(source, Stage) and edges != source.nodes[-1].edges[:1]:
            label = ", ".join(edge.port for edge in edges)
        style = {"style": "dotted"} if isinstance(edges[0].type, Scores | Keys) else {}
        return {**style, "label": f"  {label}  "} if label else {**style}

    def _connect(self, source: str, target: str, rises: bool, style: dict[str, object]) -> None:
        if rises:  # Graphviz ranks a head below its tail
            self.diagram.add_edge(target, source, dir="back", **style)
        else:
            self.diagram.add_edge(source, target, **style)

    def _switches(self, stage: Stage) -> str:
        """What these blocks have on that some other block has off, such as `window 8`."""
        parts = []
        for name, values in self.settings.get(stage, {}).items():
            if any(values) and not all(
                v for other in self.settings.values() for v in other.get(name, ())
            ):
                numbers = "/".join(f"{value:g}" for value in values if value and value is not True)
                parts.append(f"{name} {numbers}".strip())
        return ", ".join(parts)

    def _edits(self, stage: Stage) -> list[str]:
        """Those that act on it, inside it or on a group around it."""
        paths = [self.owner + node.path for node in stage.nodes]
        near = [
            effect
            for effect in self.model.edits
            if len(effect.path) > len(self.owner)
            and any(path[: len(effect.path)] == effect.path[: len(path)] for path in paths)
        ]
        edits = edit_locations(replace(self.model, edits=tuple(near)))
        return [escape(shorten(edit, 60, placeholder=" ...")) for edit in edits]

    def _add_end(self, identity: str, name: str, kind: EdgeType, column: str) -> None:
        label = _text([f"<b>{name}</b>"] + ([_small(_shape(kind))] if kind.shape else []))
        self.diagram.add_node(identity, label=label, shape="plain", style="", group=column)

    def _add_stage(self, stage: Stage, column: str) -> None:
        cost, total = stage.cost, self.graph.cost.macs
        notes = f" ← {', '.join(self.notes[stage])}" if self.notes[stage] else ""
        shape = _shape(stage.nodes[-1].edges[0].type)
        share = f" · {cost.macs / total:.1%} of MACs" if 1000 * cost.macs > total else ""
        lines = [
            f"<b>{stage.name}</b>",
            stage.summary.replace(" x ", " × ") + notes,
            _small(shape + share),
        ]
        details = self._switches(stage), stage.shares, *self._edits(stage)
        lines[2:2] = [_small(text) for text in details if text]
        style: dict[str, object] = {"fillcolor": _PLAIN, "width": 2.3 if column else 1.2}
        if _is_blocks(stage):
            colour = _GRID_COLOURS[self.grids.index(_grid(stage)) % len(_GRID_COLOURS)]
            style |= {"fillcolor": colour, "height": 0.65 + 1.1 * cost.macs / max(total, 1)}
        self.diagram.add_node(self.ids[stage], label=_text(lines), group=column, **style)


def _columns(trunk: list[Box], nested_skips: list[tuple[int, int]]) -> dict[Box, str]:
    """The U turns at the middle stage of blocks inside its innermost skip."""
    turn = len(trunk)
    if nested_skips:
        inside = range(nested_skips[-1][0] + 1, nested_skips[-1][1])
        candidates = [at for at in inside if _is_blocks(trunk[at])] or inside
        turn = candidates[len(candidates) // 2]
    return {b: "down" if at < turn else "up" if at > turn else "turn" for at, b in enumerate(trunk)}


def _is_blocks(box: Box) -> bool:
    return isinstance(box, Stage) and box.nodes[0].block is not None


def _settings(stage: Stage) -> dict[str, dict[float, None]]:
    """The values of each numeric parameter, in the stage's modules at any depth."""
    found: dict[str, dict[float, None]] = defaultdict(dict)
    for module in dict.fromkeys(n.callee for n in stage.nodes if isinstance(n.callee, Graph)):
        inner = [node.callee for _, node in module.walk() if isinstance(node.callee, Graph)]
        for name, value in (item for graph in (module, *inner) for item in graph.params.items()):
            if isinstance(value, int | float):
                found[name][value] = None
    return found


def _grid(stage: Stage) -> int:
    return getattr(stage.nodes[-1].edges[0].type, "cells", 0)


def _shape(kind: EdgeType) -> str:
    return ", ".join(map(str, dimensions(kind))).replace("x", "×")


def _small(text: str) -> str:
    return f'<font point-size="9" color="{_FAINT}">{text}</font>'


def _text(lines: list[str]) -> str:
    """A label in Graphviz's subset of HTML."""
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="0">{rows}</table>>'
