"""The order of a `forward` method: which nodes form loops, and which values must be kept."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

from archspec.graph.ir import PREDICTION, Edge, Graph, Node, Path
from archspec.graph.types import Tokens


@dataclass
class Step:
    """A call, or a loop of calls."""

    nodes: list[Node]
    section: tuple[str, ...]  # the side outputs that need it; empty if it always runs

    @property
    def is_loop(self) -> bool:
        return len(self.nodes) > 1


@dataclass(frozen=True)
class Read:
    node: Node
    port: str

    @property
    def is_first(self) -> bool:
        return self.port == next(iter(self.node.inputs))


def carried(before: Node, node: Node) -> dict[str, str]:
    """The inputs of `node` that are outputs of `before`, each with that output's name."""
    return {port: edge.port for port, edge in node.inputs.items() if edge.source == before.path}


class Schedule:
    """Values flow through a few reused variables. What is read far away is kept under its own
    name: the iterations of a stage that skips read in a list, and any other value in a variable.
    """

    def __init__(
        self, graph: Graph, is_model: bool, calls: Mapping[Path, str], optional: Collection[Path]
    ) -> None:
        """`calls` are those of the layers, and `optional` the nodes that run under an `if`."""
        self.graph, self._calls, self._optional = graph, calls, optional
        sections = _sections(graph) if is_model else {}
        order = sorted(graph.nodes, key=lambda node: _rank(sections.get(node.path, ())))
        self._next = dict(pairwise(node.path for node in order))
        self.reads: dict[Edge, list[Read]] = defaultdict(list)
        for node in order:
            for port, edge in node.inputs.items():
                self.reads[edge].append(Read(node, port))
        self.lengths = {  # of each list of layers
            path[:at]: step + 1
            for path in calls
            for at, step in enumerate(path)
            if isinstance(step, int)
        }
        self.lists = self._lists(order)
        self.listed = {edge for edges, _ in self.lists.values() for edge in edges}

        self.steps: list[Step] = []
        for node in order:
            section = sections.get(node.path, ())
            last = self.steps[-1] if self.steps else None
            if last and last.section == section and self._continues(last, node):
                last.nodes.append(node)
            else:
                self.steps.append(Step([node], section))
        self.position = {n.path: i for i, step in enumerate(self.steps) for n in step.nodes}
        self._loops_before = [0]
        for step in self.steps:
            self._loops_before.append(self._loops_before[-1] + step.is_loop)

    def is_far(self, edge: Edge, read: Read) -> bool:
        if edge in self.listed:
            return not (read.is_first and self._next.get(edge.source) == read.node.path)
        if not edge.source or edge.source in self._optional or not isinstance(edge.type, Tokens):
            return False
        made, used = self.position[edge.source], self.position[read.node.path]
        crosses_loop = self._loops_before[used] > self._loops_before[made + 1]
        return crosses_loop or self.steps[made].section != self.steps[used].section

    def near_reads(self, edge: Edge) -> list[Read]:
        return [read for read in self.reads[edge] if not self.is_far(edge, read)]

    def last_use(self, edge: Edge) -> int:
        """The last step that needs the variable in which `edge` was made."""
        if edge in self.graph.outputs.values():
            return len(self.steps)
        return max((self.position[read.node.path] for read in self.near_reads(edge)), default=-1)

    def _lists(self, order: list[Node]) -> dict[Path, tuple[list[Edge], str]]:
        """The repeats whose iterations other repeats read, with the name that those read it by."""
        repeats: dict[Path, list[Node]] = defaultdict(list)
        for node in order:
            if isinstance(node.path[-1], int):
                repeats[node.path[:-1]].append(node)
        lists = {}
        for path, nodes in repeats.items():
            edges = [node.edges[0] for node in nodes]
            start = next(iter(nodes[0].inputs.values()), edges[0])
            near = [read for read in self.reads[start] if read.node is nodes[0] and read.is_first]
            skips = [read for read in self.reads[start] if read not in near]
            # What goes into the repeat heads its list, if those that read it read the list too.
            readers = {read.node.path[:-1] for edge in edges for read in self.reads[edge]} - {path}
            if (
                self._next.get(start.source) == nodes[0].path
                and isinstance(start.source[-1], str)
                and skips
                and all(
                    not read.is_first and read.node.path[:-1] in readers & set(repeats)
                    for read in skips
                )
            ):
                edges.insert(0, start)
            for read in (read for edge in edges[:-1] for read in self.reads[edge]):
                if not read.is_first and path != read.node.path[:-1] in repeats:
                    lists[path] = edges, read.port
        return lists

    def _continues(self, step: Step, node: Node) -> bool:
        last = step.nodes[-1]
        if not isinstance(last.path[-1], int) or node.path != (*last.path[:-1], last.path[-1] + 1):
            return False
        links = carried(last, node)
        return (
            self._calls.get(last.path, "") == self._calls.get(node.path)
            and (list(last.inputs), list(last.outputs)) == (list(node.inputs), list(node.outputs))
            and 0 < len(links) == len(set(links.values()))
            and (not step.is_loop or links == carried(step.nodes[-2], last))
            and all(
                edge not in self.graph.outputs.values()
                and (edge in self.listed or all(read.node is node for read in self.reads[edge]))
                for edge in last.edges
            )
        )


def _sections(graph: Graph) -> dict[Path, tuple[str, ...]]:
    """For each node that the prediction does not need, the side outputs that do."""
    sections: dict[Path, tuple[str, ...]] = defaultdict(tuple)
    if len(graph.outputs) > 1:
        always = graph.feeding(PREDICTION)
        for name in graph.outputs:
            for path in graph.feeding(name) - always:
                sections[path] += (name,)
    return sections


def _rank(section: tuple[str, ...]) -> tuple[bool, int, tuple[str, ...]]:
    """A node serves every output that its readers serve, so wider sections come first."""
    return bool(section), -len(section), section
