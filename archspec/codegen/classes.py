"""Which module instances share a class, and which constructor arguments tell them apart."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import product

from archspec.codegen.imports import Imports
from archspec.codegen.names import Names, class_name, literal
from archspec.graph.ir import Edge, Graph, Node
from archspec.graph.op import Formula, Layer

Column = tuple[object, ...]  # a value for each instance of a class


@dataclass(eq=False)
class Class:
    instances: list[Graph]
    name: str = ""
    arguments: dict[str, Column] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)  # a local, in terms of an argument
    widths: dict[str, Column] = field(default_factory=dict)  # what other widths are multiples of
    layers: dict[int, str] = field(default_factory=dict)  # the constructor call, by node index

    @property
    def graph(self) -> Graph:
        """The nodes and wiring that all instances have."""
        return self.instances[0]

    def width_text(self, column: Column) -> str | None:
        return literal(column[0]) if _is_constant(column) else _multiple(column, self.widths)


class Classes:
    """The classes of a model, each after those that it uses. The model's own is the last."""

    def __init__(self, model: Graph, names: Names, imports: Imports) -> None:
        self._imports, self._names = imports, names
        self._by_form: dict[Hashable, Class] = {}
        self._by_graph: dict[Graph, Class] = {}
        self._emitted: dict[Node, Layer | Formula] = {}
        self._gather(model)
        emitted = self._emitted.values()
        # A formula spells its names out, so it gets first pick of them.
        for dotted in [name for e in emitted if isinstance(e, Formula) for name in e.imports]:
            imports.use(dotted)
        for dotted in [e.target for e in emitted if isinstance(e, Layer)]:
            imports.use(dotted)
        *self._modules, whole = self
        whole.name = names.fresh(class_name(model.name))
        for cls in sorted(self._modules, key=lambda cls: len(self._extras(cls))):
            cls.name = names.fresh(self._name(cls, names))
        for cls in self:
            self._construct(cls)

    def __iter__(self) -> Iterator[Class]:
        return iter(self._by_form.values())

    def formula(self, node: Node) -> Formula | None:
        emitted = self._emitted.get(node)
        return emitted if isinstance(emitted, Formula) else None

    def _gather(self, graph: Graph) -> Class:
        if graph not in self._by_graph:
            nodes = [(n.path, self._form(n), _wiring(n.inputs), *n.outputs) for n in graph.nodes]
            form = graph.name, tuple(graph.inputs), tuple(nodes), _wiring(graph.outputs)
            self._by_graph[graph] = self._by_form.setdefault(form, Class([]))
            self._by_graph[graph].instances.append(graph)
        return self._by_graph[graph]

    def _form(self, node: Node) -> Hashable:
        if isinstance(node.callee, Graph):
            return self._gather(node.callee)
        emitted = self._emitted[node] = node.callee.emit(**node.input_types)
        return emitted if isinstance(emitted, Formula) else (emitted.target, *emitted.arguments)

    def _name(self, cls: Class, names: Names) -> str:
        """`ResBlock`, `ResBlockWithSkip`, `ResBlockWithSkipAndAttn`: as short as stays distinct."""
        if not (extras := self._extras(cls)):
            return class_name(cls.graph.name)
        short = class_name(f"{cls.graph.name} with {extras[0]}")
        return short + class_name(f"and {extras[-1]}") * (short in names.taken)

    def _extras(self, cls: Class) -> list[str]:
        """What this class has that the plainest one of the same module lacks."""
        siblings = [other.graph for other in self._modules if other.graph.name == cls.graph.name]
        common = _parts(min(siblings, key=lambda graph: (len(graph.inputs), graph.size)))
        return [part for part in _parts(cls.graph) if part not in common]

    def _layer(self, node: Node) -> tuple[str, dict[int | str, object]]:
        """The class that a node constructs, by its local name, and the arguments."""
        if isinstance(node.callee, Graph):
            cls = self._by_graph[node.callee]
            row = cls.instances.index(node.callee)
            return cls.name, {name: column[row] for name, column in cls.arguments.items()}
        layer = self._emitted[node]
        assert isinstance(layer, Layer)
        return self._imports.use(layer.target), layer.arguments

    def _construct(self, cls: Class) -> None:
        arguments = _Arguments(cls, Names(self._names.taken))
        for index, node in enumerate(cls.graph.nodes):
            if self.formula(node):
                continue
            layers = [self._layer(graph.nodes[index]) for graph in cls.instances]
            texts = []
            for key in layers[0][1]:
                text = arguments.text(tuple(values[key] for _, values in layers), key, node)
                texts.append(text if isinstance(key, int) else f"{key}={text}")
            cls.layers[index] = f"{layers[0][0]}({', '.join(texts)})"
        arguments.derive()


class _Arguments:
    """Names what varies among a class's instances after the module's parameters and inputs."""

    def __init__(self, cls: Class, names: Names) -> None:
        self.cls, self.names = cls, names
        self.known: dict[str, Column] = {}  # what could become an argument, by its natural name
        self.local: dict[str, str] = {}  # those that have
        for position, port in enumerate(cls.graph.inputs):
            for size in ("width", "grid", "prefix"):
                column = tuple(getattr(graph.inputs[port], size, None) for graph in cls.instances)
                is_plain = position == 0 and size not in cls.graph.params
                self.known[size if is_plain else f"{port if position else 'in'}_{size}"] = column
        params = {p: tuple(graph.params[p] for graph in cls.instances) for p in cls.graph.params}
        self.known = {n: c for n, c in (params | self.known).items() if not _is_constant(c)}

    def text(self, column: Column, key: int | str, node: Node) -> str:
        if _is_constant(column):
            return literal(column[0])
        is_width = all(type(v) is int for v in column) and (isinstance(key, int) or "width" in key)
        same = [name for name, other in self.known.items() if repr(other) == repr(column)]
        if same:
            return self._use(str(key) if key in same else same[0], is_width)
        for name in sorted(self.known, key=lambda name: "width" not in name) if is_width else []:
            if _multiple(column, {name: self.known[name]}):
                return str(_multiple(column, {self._use(name, is_width): self.known[name]}))
        owner = next(step for step in reversed(node.path) if isinstance(step, str))
        name = key if isinstance(key, str) and key not in self.known else f"{owner}_{key}"
        if is_width and isinstance(key, int):
            name = f"{owner}_width"
        name = Names(self.known).fresh(name)
        self.known[name] = column
        return self._use(name, is_width)

    def _use(self, name: str, is_width: bool) -> str:
        if name not in self.local:
            self.local[name] = self.names.fresh(name)
            self.cls.arguments[self.local[name]] = self.known[name]
        if is_width:
            self.cls.widths[self.local[name]] = self.known[name]
        return self.local[name]

    def derive(self) -> None:
        """Turn a width that follows from an earlier one, as 8 * width // 3, into a local."""
        bases: dict[str, Column] = {}
        declared = [self.local[name] for name in self.known if name in self.local]
        for name in [name for name in declared if name in self.cls.widths]:
            column = self.cls.widths[name]
            if text := _multiple(column, bases) or _fraction(column, bases):
                self.cls.derived[name] = text
                del self.cls.arguments[name]
            else:
                bases[name] = column


def _is_constant(column: Column) -> bool:
    return len(set(map(repr, column))) == 1


def _pairs(column: Column, base: Column) -> list[tuple[int, int]]:
    pairs = list(zip(column, base, strict=True))
    sizes = [(a, b) for a, b in pairs if type(a) is int and type(b) is int and a > 0 and b > 0]
    return sizes if len(sizes) == len(pairs) else []


def _multiple(column: Column, bases: dict[str, Column]) -> str | None:
    """`column` as `base`, `3 * base` or `base // 4`."""
    for name, base in sorted(bases.items(), key=lambda item: item[1] != column):
        if pairs := _pairs(column, base):
            times, parts = pairs[0][0] // pairs[0][1], pairs[0][1] // pairs[0][0]
            if all(value == times * unit for value, unit in pairs):
                return name if times == 1 else f"{times} * {name}"
            if all(value * parts == unit for value, unit in pairs):
                return f"{name} // {parts}"
    return None


def _fraction(column: Column, bases: dict[str, Column]) -> str | None:
    for (name, base), below, above in product(bases.items(), range(2, 9), range(2, 17)):
        pairs = _pairs(column, base)
        if pairs and all(value == above * unit // below for value, unit in pairs):
            return f"{above} * {name} // {below}"
    return None


def _wiring(edges: dict[str, Edge]) -> Hashable:
    return tuple((name, edge.source, edge.port) for name, edge in edges.items())


def _parts(graph: Graph) -> list[str]:
    outputs = [f"new {name}" if name in graph.inputs else name for name in graph.outputs]
    return [*graph.inputs, *outputs, *(str(node.path[-1]) for node in graph.nodes)]
