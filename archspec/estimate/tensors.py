"""A graph as one run of primitives, with the tensors between them. Bytes are for one image."""

from dataclasses import dataclass, field, replace

from archspec.graph.footprint import FLOAT, Footprint, Mode
from archspec.graph.ir import Edge, Graph, Node, Path, node_key
from archspec.graph.types import EdgeType, Keys, numel


@dataclass(eq=False)
class Tensor:
    count: int
    itemsize: int
    has_gradient: bool = False
    maker: Call | None = None
    base: Tensor | None = None  # of a view
    readers: list[Call] = field(default_factory=list)  # of it, and of its views

    @property
    def size(self) -> int:
        return self.count * self.itemsize

    @property
    def storage(self) -> Tensor:
        return self.base or self


@dataclass(eq=False)
class Call:
    number: int
    node: Node
    owner: Node  # the model's own node that it is in
    footprint: Footprint
    is_compiled: bool
    inputs: dict[str, Tensor]
    params: int  # those that no earlier call has
    is_trained: bool
    outputs: list[Tensor] = field(default_factory=list)

    @property
    def has_backward(self) -> bool:
        return any(tensor.has_gradient for tensor in self.outputs)

    def fuses_with(self, other: Call | None) -> bool:
        if not other or other.owner is not self.owner or not self.is_compiled:
            return False
        return self.footprint.is_pointwise and other.footprint.is_pointwise


def calls_of(model: Graph, mode: Mode, frozen: tuple[str, ...]) -> tuple[list[Call], list[Tensor]]:
    """Each primitive in running order, and the model's outputs. `frozen` has starts of keys."""
    calls: list[Call] = []
    eager = replace(mode, is_compiled=False)

    def call(node: Node, path: Path, owner: Node, given: dict[str, Tensor]) -> dict[str, Tensor]:
        if isinstance(node.callee, Graph):
            return run(node.callee, path, owner, given)
        own = mode if _is_compiled(owner, mode) else eager
        footprint = node.callee.footprint(own, **node.input_types)
        is_trained = bool(node.cost.params) and not f"{node_key(path)}.".startswith(frozen)
        params = model.cost_at(path, node).params
        made = Call(len(calls), node, owner, footprint, own.is_compiled, given, params, is_trained)
        for tensor in given.values():
            tensor.storage.readers.append(made)
        made.outputs = [_output(made, kind, mode) for kind in node.outputs.values()]
        calls.append(made)
        return dict(zip(node.outputs, made.outputs, strict=True))

    def run(
        graph: Graph, prefix: Path, owner: Node | None, inputs: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        made = {Edge((), port, kind): inputs[port] for port, kind in graph.inputs.items()}
        for node in graph.nodes:
            given = {port: made[edge] for port, edge in node.inputs.items()}
            results = call(node, prefix + node.path, owner or node, given)
            made |= {edge: results[edge.port] for edge in node.edges}
        return {name: made[edge] for name, edge in graph.outputs.items()}

    inputs = {port: Tensor(numel(kind), FLOAT) for port, kind in model.inputs.items()}
    return calls, list(run(model, (), None, inputs).values())


def _is_compiled(node: Node, mode: Mode) -> bool:
    if not mode.is_compiled or mode.is_gpu:
        return mode.is_compiled and isinstance(node.callee, Graph)
    gains = mode.is_training or all(op.gains_from_compiling for _, op in node.primitives())
    return node.block is not None and gains


def _output(call: Call, kind: EdgeType, mode: Mode) -> Tensor:
    """Its type is autocast's: a product's is low, and any other follows its inputs."""
    if isinstance(kind, Keys):
        return Tensor(numel(kind), FLOAT, maker=call)
    inputs, footprint = list(call.inputs.values()), call.footprint
    sizes = [tensor.itemsize for tensor in (inputs if footprint.promotes else inputs[:1])]
    itemsize = mode.itemsize if call.node.cost.macs else max(sizes, default=FLOAT)
    has_gradient = mode.is_training and (call.is_trained or any(t.has_gradient for t in inputs))
    base = inputs[0].storage if footprint.is_view else None
    return Tensor(numel(kind), itemsize, has_gradient, call, base)
