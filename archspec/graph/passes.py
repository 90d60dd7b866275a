"""Passes that make a model faster, and keep its function and its checkpoint's keys.

A pass reads the properties that ops declare, and chooses options for layers. The runtime sets
them as attributes, so the source, the costs and `archspec.build` stay plain.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from archspec.graph.ir import Edge, Graph, Node, Path, node_key
from archspec.graph.op import Op
from archspec.graph.types import Tokens

LayerOption = tuple[Path, str, object]  # a node, an attribute of its layer, and the value
Pass = Callable[[Graph], Iterator[LayerOption]]

ALIGNMENT = 16  # channels: a tensor core needs 8 in bf16, and a CPU's vector holds 16 sums


def fold_copies(graph: Graph) -> Iterator[LayerOption]:
    """Let a convolution read the grid from before its tokens were copied.

    Taps that fall on copies of one token are added up first: 16 products in place of 36, for a
    doubled grid and a 3x3 kernel.
    """
    for node, op, later in _chains(graph):
        if op.copies() < 2 or not (following := next(later, None)):
            continue
        (reader, its_op), [small] = following, node.input_types.values()
        if isinstance(small, Tokens) and its_op.takes_copies(small):
            yield node.path, "is_folded", True
            yield reader.path, "copies", op.copies()


def align_widths(graph: Graph) -> Iterator[LayerOption]:
    """Pad an odd hidden width with zeros, such as SwiGLU's 2730, which misses the fast kernels."""
    for node, op, later in _chains(graph):
        if not op.pads:
            continue
        parts = 1
        for reader, its_op in later:
            if its_op.channelwise():
                parts *= its_op.channelwise()
                continue
            [hidden] = reader.input_types.values()
            if its_op.pads and (zeros := -hidden.shape[-1] % ALIGNMENT):
                yield node.path, "output_zeros", (parts, zeros)
                yield reader.path, "input_zeros", zeros
            break


PASSES: tuple[Pass, ...] = (fold_copies, align_widths)


def layer_options(
    model: Graph, passes: tuple[Pass, ...] = PASSES
) -> Iterator[tuple[str, str, object]]:
    """Each option at any depth, with its layer named as `get_submodule` takes it."""

    @cache
    def own(graph: Graph) -> list[LayerOption]:
        return [option for run in passes for option in run(graph)]

    modules = [(path, n.callee) for path, n in model.walk() if isinstance(n.callee, Graph)]
    for prefix, graph in [((), model), *modules]:
        for path, name, value in own(graph):
            yield node_key(prefix + path), name, value


def _chains(graph: Graph) -> Iterator[tuple[Node, Op, Iterator[tuple[Node, Op]]]]:
    """Each primitive, with those that follow it for as long as nothing else reads what flows."""
    readers: dict[Edge, list[Node | None]] = defaultdict(list)
    for edge in graph.outputs.values():
        readers[edge].append(None)
    for node in graph.nodes:
        for edge in node.inputs.values():
            readers[edge].append(node)

    def after(node: Node) -> Iterator[tuple[Node, Op]]:
        while True:
            match [reader for edge in node.edges for reader in readers[edge]]:
                case [Node(callee=Op() as op) as node] if len(node.inputs) == 1:
                    yield node, op
                case _:
                    return

    return ((n, n.callee, after(n)) for n in graph.nodes if isinstance(n.callee, Op))
