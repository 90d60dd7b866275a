"""Hold a spec's inferred shapes and counted cost against the real model, as fvcore traces it."""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archspec import InputError, Spec, build
from archspec.graph.ir import Node, node_key, path_text
from archspec_runtime.flow import outputs_of

# fvcore counts these, but a MAC here belongs to a matrix product or a convolution.
_NOT_PRODUCTS = ["layer_norm", "group_norm", "batch_norm", "instance_norm", "adaptive_avg_pool2d"]
_NOT_PRODUCTS += ["upsample_nearest2d", "upsample_bilinear2d", "grid_sampler"]


def check_by_tracing(spec: Spec) -> None:
    if differences := trace_differences(spec):
        heading = f"{spec.name}: the model that is built differs from its graph"
        raise InputError("\n  ".join([heading, *differences]))


def trace_differences(spec: Spec) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # fvcore rests on the deprecated torch.jit
        return _differences(spec)


def _differences(spec: Spec) -> list[str]:
    from fvcore.nn import FlopCountAnalysis

    model = build(spec).eval().requires_grad_(False)
    traced = _AllOutputs(model, list(spec.graph.outputs))
    modules, differences = dict(model.named_modules()), []
    nodes = {node_key(path): (path_text(path), node) for path, node in spec.graph.walk()}
    nodes = {key: named for key, named in nodes.items() if key in modules}  # the rest are formulas

    def compare(name: str, what: str, counted: object, real: object) -> None:
        if counted != real:
            differences.append(f"{name}: {what} {counted} by the graph, but {real} in the model")

    def compare_shapes(name: str, node: Node, module: nn.Module, inputs: Any, output: Any) -> None:
        tensors = output if isinstance(output, tuple) else (output,)
        traced.made += tensors
        real = [tuple(int(size) for size in tensor.shape[1:]) for tensor in tensors]
        compare(name, "shapes", [kind.shape for kind in node.outputs.values()], real)

    for key, (name, node) in nodes.items():
        modules[key].register_forward_hook(partial(compare_shapes, name, node))
    inputs = torch.randn(1, *spec.image.shape), torch.rand(1), torch.zeros(1, dtype=torch.long)
    analysis = FlopCountAnalysis(traced, inputs)
    handlers: dict[str, Callable[..., Counter[str]]] = {
        **{f"aten::{op}": lambda *_: Counter() for op in _NOT_PRODUCTS},
        "aten::scaled_dot_product_attention": _fused_attention_macs,
    }
    analysis.set_op_handle(**handlers).unsupported_ops_warnings(False)
    macs = analysis.uncalled_modules_warnings(False).by_module()
    for key, (name, node) in nodes.items():
        compare(name, "parameters", node.cost.params, _params(modules[key]))
        compare(name, "MACs", node.cost.macs, int(macs[f"model.{key}"]))
    compare("in all", "parameters", spec.graph.cost.params, _params(model))
    compare("in all", "MACs", spec.graph.cost.macs, int(macs[""]))
    return differences


class _AllOutputs(nn.Module):
    """Also returns whatever is put in `made`: the tracer drops work whose result nobody reads."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        self.made: list[Tensor] = []

    def forward(self, z: Tensor, t: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        return (*outputs_of(self.model, z, t, y, self.names).values(), *self.made)


def _fused_attention_macs(inputs: list[Any], outputs: list[Any]) -> Counter[str]:
    """fvcore counts the fused kernel as nothing. This reads the shapes that it was called with."""
    q, k, v = (value.type().sizes() for value in inputs[:3])
    return Counter({"attention": math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])})


def _params(module: nn.Module) -> int:
    return sum(param.numel() for param in module.parameters())
