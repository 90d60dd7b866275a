"""The classes of a model: one for each module, each after those that it uses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter

from archspec.codegen.arguments import Arguments
from archspec.codegen.imports import Imports
from archspec.codegen.merge import Call, Merged, Rows, merge, without_noop_nodes
from archspec.codegen.names import Names, class_name
from archspec.codegen.tracing import Trace
from archspec.graph.ir import Graph, Node, Path
from archspec.graph.op import Formula, Layer, ports
from archspec.spec.expressions import is_expression, names_in
from archspec.spec.schema import ModuleDecl


@dataclass(eq=False)
class GeneratedClass:
    name: str
    merged: Merged
    arguments: Arguments
    traces: list[Trace]  # by row
    inputs: dict[str, str]  # the name of each in `forward`; the optional ones are last
    names: Names  # of `forward`
    is_model: bool
    layers: dict[Path, Rows] = field(default_factory=dict)  # the rows that build one
    attributes: dict[str, str] = field(default_factory=dict)  # what `forward` reads, by its text

    def hints(self, path: Path, row: int, key: object = None) -> list[str]:
        """The parameters that the node's declaration reads in the field `key`, or in any."""
        fields = self.traces[row].fields(path)
        texts = [fields[key]] if isinstance(key, str) and key in fields else fields.values()
        return [name for text in texts if is_expression(text) for name in names_in(text)]


class GeneratedClasses:
    def __init__(
        self, model: Graph, modules: Mapping[str, ModuleDecl], names: Names, imports: Imports
    ) -> None:
        self._model, self._modules, self._names = without_noop_nodes(model), modules, names
        self._by_graph: dict[Graph, tuple[GeneratedClass, int]] = {}
        self._instances = _instances(self._model)
        nodes = [node for graph in (*self._instances, self._model) for node in graph.nodes]
        self.emitted: dict[Node, Layer | Formula] = {
            n: n.callee.emit(**n.input_types) for n in nodes if not isinstance(n.callee, Graph)
        }
        emitted = self.emitted.values()
        # A formula spells its names out, so it gets first pick of them.
        for dotted in [name for e in emitted if isinstance(e, Formula) for name in e.imports]:
            imports.use(dotted)
        for dotted in [e.target for e in emitted if isinstance(e, Layer)]:
            imports.use(dotted)
        layers = [node for node in nodes if not isinstance(self.emitted.get(node), Formula)]
        if any(isinstance(step, str) for node in layers for step in node.path[1:]):
            imports.use("archspec.nn.Group")

    def __iter__(self) -> Iterator[GeneratedClass]:
        """Write each before taking the next: its callers need to know its arguments."""
        model_name = self._names.fresh(class_name(self._model.name))
        for instances in _by_module(self._instances):
            module = instances[0].name
            for merged in merge(instances, self.call):
                name = self._names.fresh(class_name(module))
                yield self._class(name, merged, self._modules[module])
        yield self._class(model_name, merge([self._model], self.call)[0], None)

    def of(self, graph: Graph) -> tuple[GeneratedClass, int]:
        """An instance's class, and its row there."""
        return self._by_graph[graph]

    def call(self, node: Node) -> Call:
        if isinstance(node.callee, Graph):
            return Call(tuple(self.of(node.callee)[0].inputs.items()), takes_none=True)
        if isinstance(emitted := self.emitted[node], Formula):
            return Call.of(emitted)
        return Call(tuple((port.name, port.name) for port in ports(type(node.callee))))

    def _class(self, name: str, merged: Merged, module: ModuleDecl | None) -> GeneratedClass:
        def trace_of(graph: Graph) -> Trace:
            cls, row = self.of(graph)
            return cls.traces[row]

        arguments = Arguments(merged.instances, module, Names(self._names.taken))
        traces = [Trace(arguments, row, module, trace_of) for row in sorted(merged.rows)]
        declared = [port.rstrip("?") for port in module.inputs] if module else []
        every = dict.fromkeys([*declared, *(*graph.inputs for graph in merged.instances)])
        used = sorted(
            filter(merged.rows_with, every), key=lambda p: merged.rows_with(p) != merged.rows
        )
        names = Names([*self._names.taken, "block", "outputs", "results"])
        inputs = {port: names.fresh(port) for port in used}
        cls = GeneratedClass(name, merged, arguments, traces, inputs, names, is_model=not module)
        self._by_graph |= {graph: (cls, row) for row, graph in enumerate(merged.instances)}
        return cls


def _callees(graph: Graph) -> Iterator[Graph]:
    return (node.callee for node in graph.nodes if isinstance(node.callee, Graph))


def _instances(model: Graph) -> list[Graph]:
    """Of all modules, each after those that it uses."""
    found: dict[Graph, None] = {}

    def visit(graph: Graph) -> None:
        for callee in _callees(graph):
            if callee not in found:
                visit(callee)
                found[callee] = None

    visit(model)
    return list(found)


def _by_module(instances: list[Graph]) -> Iterable[list[Graph]]:
    @cache
    def height(graph: Graph) -> int:
        return 1 + max(map(height, _callees(graph)), default=0)

    groups: dict[object, list[Graph]] = defaultdict(list)
    uses: dict[str, dict[str, None]] = defaultdict(dict)
    for graph in instances:
        uses[graph.name] |= dict.fromkeys(callee.name for callee in _callees(graph))
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:  # two modules each take the other as a parameter, in different places
        for graph in sorted(instances, key=height):
            groups[graph.name, height(graph)].append(graph)
        return groups.values()

    def place(name: str) -> None:
        if name not in groups:
            for other in uses[name]:
                place(other)
            groups[name] = []

    for graph in instances:
        place(graph.name)
        groups[graph.name].append(graph)
    return groups.values()
