"""The typed graph. Groups and repeats lie flat in it; a module instance is a graph of its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

lazy import networkx as nx

from archspec.graph.op import Cost, Op
from archspec.graph.types import EdgeType, numel
from archspec.spec.edits import Edit

PREDICTION = "prediction"

Path = tuple[str | int, ...]  # ("body", "down", 0, "stage", 2)


def path_text(path: Path) -> str:
    """As a spec refers to it: `body.down[0].stage[2]`."""
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).removeprefix(".")


def node_key(path: Path | str) -> str:
    """As a checkpoint and `get_submodule` name it: `body.down.0.stage.2`."""
    text = path if isinstance(path, str) else path_text(path)
    return text.replace("[", ".").replace("]", "")


@dataclass(frozen=True)
class Edge:
    source: Path  # empty for an input of the graph
    port: str
    type: EdgeType


class EditEffect(NamedTuple):
    """What an edit did at a node."""

    path: Path
    edit: Edit
    is_left_out: bool = False
    is_shared: bool | None = None  # if the edit says
    unread: frozenset[str] = frozenset()  # the parameters that it set, and the module never read
    offer: str = ""  # its key, if the node took an offer


@dataclass(frozen=True, eq=False)
class Node:
    path: Path
    callee: Op | Graph
    inputs: dict[str, Edge]
    outputs: dict[str, EdgeType]
    block: int | None = None  # its number among the model's blocks, from 0

    @property
    def key(self) -> str:
        return node_key(self.path)

    @property
    def input_types(self) -> dict[str, EdgeType]:
        return {port: edge.type for port, edge in self.inputs.items()}

    @property
    def edges(self) -> list[Edge]:
        return [Edge(self.path, port, kind) for port, kind in self.outputs.items()]

    def primitives(self) -> Iterator[tuple[Node, Op]]:
        """This node, or each one inside its module at any depth."""
        if isinstance(self.callee, Op):
            yield self, self.callee
        else:
            for node in self.callee.nodes:
                yield from node.primitives()

    @cached_property
    def cost(self) -> Cost:
        if isinstance(self.callee, Graph):
            return self.callee.cost
        return self.callee.cost(**self.input_types)


@dataclass(frozen=True)
class Origin:
    """Where a model's input comes from: a column of the data, the clean image, or the process."""

    source: str  # "column", a way to derive an image, or the name of a process's scalar
    column: str = ""
    encoder: str = ""
    droppable: bool = False  # whether dropout and guidance put its null value in its place


@dataclass(frozen=True, eq=False)
class Graph:
    """A model, or a module with its parameters and input types fixed. Equal instances are one."""

    name: str
    params: dict[str, Any]
    inputs: dict[str, EdgeType]
    nodes: tuple[Node, ...]  # in running order
    outputs: dict[str, Edge]
    # Of a model: each primitive that has another's weights, and their first use, which names them.
    # Both are full paths. Pruning may take the first use away, and the name stays.
    ties: dict[Path, Path] = field(default_factory=dict, kw_only=True)
    # Of a model: for each input but the noisy image, the time and the label.
    origins: dict[str, Origin] = field(default_factory=dict, kw_only=True)
    edits: tuple[EditEffect, ...] = field(default=(), repr=False)  # of a model, by full path

    @cached_property
    def cost(self) -> Cost:
        """Shared parameters count once, and MACs for each use."""
        return sum((node.cost for node in self.nodes), Cost(params=-self.reused[()]))

    @cached_property
    def reused(self) -> Counter[Path]:
        """For each node or group at any depth, its parameters that an earlier use has counted."""
        reused: Counter[Path] = Counter()
        counted = set()
        for path, node in self.walk() if self.ties else ():
            if (first := self.ties.get(path, path)) in counted:
                reused.update({path[:end]: node.cost.params for end in range(len(path) + 1)})
            counted.add(first)
        return reused

    def cost_at(self, path: Path, node: Node) -> Cost:
        """What a node at any depth, with its full path, adds to this graph's cost."""
        return node.cost + Cost(params=-self.reused[path])

    @cached_property
    def size(self) -> int:
        """The number of primitive nodes at any depth."""
        return sum(n.callee.size if isinstance(n.callee, Graph) else 1 for n in self.nodes)

    @cached_property
    def max_activation_size(self) -> int:
        """The most values on any one edge, for one image."""
        kinds = [*self.inputs.values(), *(k for _, n in self.walk() for k in n.outputs.values())]
        return max(map(numel, kinds))

    @property
    def blocks(self) -> list[Node]:
        return [node for node in self.nodes if node.block is not None]

    def walk(self, prefix: Path = ()) -> Iterator[tuple[Path, Node]]:
        """Each node at any depth with its full path, a module before the nodes inside it."""
        for node in self.nodes:
            yield prefix + node.path, node
            if isinstance(node.callee, Graph):
                yield from node.callee.walk(prefix + node.path)

    def module_at(self, path: Path) -> Graph:
        """The graph of the module node with this full path. For `()`, this graph."""
        found = (n.callee for p, n in self.walk() if p == path and isinstance(n.callee, Graph))
        return next(found) if path else self

    @cached_property
    def paths(self) -> dict[Path, None]:
        """Of each node, group and repeat at any depth, in running order."""
        return {path[:end]: None for path, _ in self.walk() for end in range(1, len(path) + 1)}

    @cached_property
    def digraph(self) -> nx.MultiDiGraph[Path]:
        """The nodes by path, with `()` for the inputs. Each arc has its `edge` and `port`."""
        digraph: nx.MultiDiGraph[Path] = nx.MultiDiGraph()
        digraph.add_node(())
        for node in self.nodes:
            digraph.add_node(node.path, node=node)
            for port, edge in node.inputs.items():
                digraph.add_edge(edge.source, node.path, edge=edge, port=port)
        return digraph

    def feeding(self, output: str) -> set[Path]:
        """The paths of the nodes that `output` is computed from."""
        source = self.outputs[output].source
        return (nx.ancestors(self.digraph, source) | {source}) - {()}
