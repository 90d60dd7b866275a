"""A graph with its repeats folded: what diagrams and comparisons show."""

from dataclasses import dataclass
from itertools import groupby

from archspec.graph.ir import Graph, Node, Path, path_text
from archspec.graph.op import Cost
from archspec.graph.ties import sources_text


@dataclass(frozen=True, eq=False)
class Stage:
    """A node, or consecutive iterations of a repeat."""

    path: Path
    nodes: tuple[Node, ...]
    model: Graph
    owner: Path = ()  # the module node that it lies in

    @property
    def name(self) -> str:
        return path_text(self.path)

    @property
    def cost(self) -> Cost:
        return sum((self.model.cost_at(self.owner + n.path, n) for n in self.nodes), Cost())

    @property
    def shares(self) -> str:
        """`weights of body[0]`, or nothing."""
        return sources_text(self.model, (self.owner + node.path for node in self.nodes))

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(node.callee.name for node in self.nodes))

    @property
    def iterations(self) -> int:
        return len({node.path[: len(self.path) + 1] for node in self.nodes})

    @property
    def summary(self) -> str:
        """`8 x jit_block`."""
        ops = ", ".join(self.ops)
        return f"{self.iterations} x {ops}" if self.iterations > 1 else ops


def stages(model: Graph, owner: Path = ()) -> list[Stage]:
    """Of the model, or of its module node at `owner`.

    A repeated group is folded whole, unless it holds blocks: those are what one wants to see.
    """
    graph = model.module_at(owner)
    open_repeats = {b.path[:end] for b in graph.blocks for end in range(1, len(b.path) - 1)}

    def folded(node: Node) -> Path:
        repeats = (node.path[:at] for at, step in enumerate(node.path) if isinstance(step, int))
        return next((path for path in repeats if path not in open_repeats), node.path)

    return [Stage(path, tuple(nodes), model, owner) for path, nodes in groupby(graph.nodes, folded)]
