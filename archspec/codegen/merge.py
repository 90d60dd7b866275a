"""One graph for all instances of a module, whose nodes have a branch for each way they are used.

A row is an instance's number. What cannot be merged readably is left to a second class.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from archspec.graph.ir import Edge, Graph, Node, Path
from archspec.graph.op import Formula

_MOST_BRANCHES = 4  # of one node
_MOST_FORMS = 16  # of one class
_MOST_TRIED = 4  # classes that a form is offered to, which keeps the work linear

Source = tuple[Path, str]  # an edge without its type, which differs between instances
Rows = frozenset[int]


@dataclass(frozen=True)
class Call:
    """How `forward` computes a node: it calls a layer, or it is a formula."""

    parameters: tuple[tuple[str, str], ...] = ()  # each port of a layer, and its name there
    takes_none: bool = False  # whether None stands for an absent input
    pieces: tuple[str, ...] = ()  # of a formula's template, between its constants
    constants: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, formula: Formula) -> Call:
        parts = _around_constants(formula.template)
        return cls(pieces=parts[::2], constants=parts[1::2])

    def template(self, ports: Sequence[str], constants: Sequence[str]) -> str:
        """With `{0}` for the layer. After an absent input, a layer gets the others by name."""
        if self.pieces:
            return "".join(a + b for a, b in zip(self.pieces, [*constants, ""], strict=True))
        texts: list[str] = []
        for position, (port, name) in enumerate(self.parameters):
            if port in ports:
                texts.append(f"{{{port}}}" if position == len(texts) else f"{name}={{{port}}}")
        return f"{{0}}({', '.join(texts)})"


@dataclass
class Branch:
    """What some rows do at a node. With no call, they pass its one input on, or return."""

    rows: Rows
    call: Call | None
    reads: dict[str, Source]
    outputs: tuple[str, ...]


@dataclass
class Merged:
    instances: list[Graph]
    nodes: dict[Path, dict[int, Node]]  # in running order, with the rows that have each
    branches: dict[Path, list[Branch]]
    returns: list[Branch]

    @property
    def rows(self) -> Rows:
        return frozenset(range(len(self.instances)))

    def rows_with(self, port: str) -> Rows:
        return frozenset(row for row, graph in enumerate(self.instances) if port in graph.inputs)

    def is_plain(self, path: Path) -> bool:
        return self.branches[path][0].rows == self.rows


def without_noop_nodes(model: Graph) -> Graph:
    """`model` without the ops that change nothing, and the modules that hold no other."""

    @cache
    def busy(graph: Graph) -> Graph:
        nodes: list[Node] = []
        same: dict[Edge, Edge] = {}
        for node in graph.nodes:
            inputs = {port: same.get(edge, edge) for port, edge in node.inputs.items()}
            callee = busy(node.callee) if isinstance(node.callee, Graph) else node.callee
            if not isinstance(callee, Graph) and callee.changes_nothing():
                same[node.edges[0]] = next(iter(inputs.values()))
            elif isinstance(callee, Graph) and not callee.nodes and node.block is None:
                same |= {edge: inputs[callee.outputs[edge.port].port] for edge in node.edges}
            else:
                nodes.append(replace(node, callee=callee, inputs=inputs))
        outputs = {name: same.get(edge, edge) for name, edge in graph.outputs.items()}
        return replace(graph, nodes=tuple(nodes), outputs=outputs)

    return busy(model)


def merge(instances: Iterable[Graph], call: Callable[[Node], Call]) -> list[Merged]:
    """As few merged graphs as hold these instances of one module."""
    forms: dict[Hashable, list[Graph]] = defaultdict(list)
    for graph in instances:
        nodes = [(n.path, call(n), _wiring(n.inputs), *n.outputs) for n in graph.nodes]
        forms[tuple(graph.inputs), tuple(nodes), _wiring(graph.outputs)].append(graph)
    parts: list[list[list[Graph]]] = []
    for form in forms.values():
        for part in parts[-_MOST_TRIED:]:
            if len(part) < _MOST_FORMS and _merged([each[0] for each in (*part, form)], call):
                part.append(form)
                break
        else:
            parts.append([form])
    merged = [_merged([graph for form in part for graph in form], call) for part in parts]
    assert all(merged)  # instances of one form merge alike
    return [each for each in merged if each]


def _merged(instances: list[Graph], call: Callable[[Node], Call]) -> Merged | None:
    sorter: TopologicalSorter[Path] = TopologicalSorter()
    having: dict[Path, dict[int, Node]] = defaultdict(dict)
    for row, graph in enumerate(instances):
        for node in graph.nodes:
            having[node.path][row] = node
        # Weights are initialised and random numbers drawn in this order, so all must agree on it.
        for before, path in pairwise([(), *(node.path for node in graph.nodes)]):
            sorter.add(path, before)
    try:
        order = {(): 0} | {path: position for position, path in enumerate(sorter.static_order())}
    except CycleError:
        return None
    merged = Merged(instances, {path: having[path] for path in order if path}, {}, [])
    passed: dict[Source, dict[int, Source]] = defaultdict(dict)  # for an absent node's output

    def common(wanted: Mapping[int, Source], *offered: Source) -> dict[int, Source]:
        """Let rows read the latest of these sources, if they lack its node and can go round it."""
        latest = max([*wanted.values(), *offered], key=lambda source: order[source[0]])
        return {
            row: latest
            if latest[0]
            and row not in having[latest[0]]
            and passed[latest].setdefault(row, source) == source
            else source
            for row, source in wanted.items()
        }

    def branches(uses: Mapping[int, Branch]) -> list[Branch]:
        for port in dict.fromkeys(port for use in uses.values() for port in use.reads):
            found = common({row: use.reads[port] for row, use in uses.items() if port in use.reads})
            path, name = next(iter(found.values()))
            for row, use in uses.items():
                is_none = not path and name not in instances[row].inputs
                takes = use.call and use.call.takes_none and port in dict(use.call.parameters)
                if row in found or (is_none and takes):
                    use.reads[port] = found.get(row, (path, name))
        alike: dict[Hashable, Branch] = {}
        for use in uses.values():
            key = use.call, frozenset(use.reads.items()), use.outputs
            alike.setdefault(key, use).rows |= use.rows
        return list(alike.values())

    def use(row: int, how: Call | None, reads: dict[str, Edge], outputs: Iterable[str]) -> Branch:
        return Branch(frozenset([row]), how, dict(_wiring(reads)), tuple(outputs))

    merged.returns = branches(
        {r: use(r, None, g.outputs, g.outputs) for r, g in enumerate(instances)}
    )
    for path, nodes in reversed(merged.nodes.items()):
        found = branches({row: use(row, call(n), n.inputs, n.outputs) for row, n in nodes.items()})
        for port in dict.fromkeys(port for node in nodes.values() for port in node.outputs):
            if around := passed[path, port]:
                # A node that is left out stands for its first input, which may be left out too.
                first = _wiring(next(iter(nodes.values())).inputs)[:1]
                offered = [s for _, s in first if not around.keys() & having[s[0]].keys()]
                found += branches({
                    row: Branch(frozenset([row]), None, {port: source}, (port,))
                    for row, source in common(around, *offered).items()
                })  # fmt: skip
        merged.branches[path] = found
        is_exclusive = sum(len(b.rows) for b in found) == len({r for b in found for r in b.rows})
        if len(found) > _MOST_BRANCHES or not is_exclusive:
            return None
        if len(path) > 1 and (not merged.is_plain(path) or len(nodes) < len(instances)):
            return None  # groups and repeats keep their plain loops
    return merged if len(merged.returns) <= _MOST_BRANCHES else None


def _wiring(edges: Mapping[str, Edge]) -> tuple[tuple[str, Source], ...]:
    return tuple((name, (edge.source, edge.port)) for name, edge in edges.items())


@cache
def _around_constants(template: str) -> tuple[str, ...]:
    """`0.5 * {x}` as "", "0.5" and " * {x}". To Python's parser, `{x}` is a set."""
    try:
        nodes = list(ast.walk(ast.parse(template, mode="eval")))
    except SyntaxError:
        return (template,)
    is_simple = template.isascii() and template.isprintable()
    if not is_simple or any(isinstance(node, ast.JoinedStr) for node in nodes):
        return (template,)
    cuts = [0]
    constants = [node for node in nodes if isinstance(node, ast.expr) and _is_constant(node)]
    for start, stop in sorted((node.col_offset, node.end_col_offset or 0) for node in constants):
        if start >= cuts[-1] and not {"{", "}"} & set(template[start:stop]):
            cuts += start, stop
    return tuple(template[start:stop] for start, stop in pairwise([*cuts, len(template)]))


def _is_constant(node: ast.expr) -> bool:
    match node:
        case ast.Constant(int() | float() | str()):
            return True
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return True
    return False
