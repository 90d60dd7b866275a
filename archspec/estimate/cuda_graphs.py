"""When work is recorded once as a CUDA graph, and then replayed."""

from archspec.estimate.devices import Device
from archspec.graph.ir import Graph
from archspec.plugins import is_plugin
from archspec.spec.recipe import Sample, Train

_SHARE = 1 / 3  # of a GPU: a recording keeps its memory to itself, and other work needs some too


def can_use_cuda_graph(
    graph: Graph, recipe: Train | Sample, device: Device, peak_bytes: int
) -> bool:
    """A replay runs no Python, which a plugin may rely on."""
    ops = (op for node in graph.nodes for _, op in node.primitives())
    is_open = recipe.kernels != "torch" and peak_bytes <= _SHARE * device.usable_bytes
    return is_open and not any(is_plugin(type(op)) for op in ops)
