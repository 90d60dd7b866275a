"""Hold a spec's inferred shapes and counted cost against the real model, as it runs.

torch counts the MACs. fvcore, with which the papers count, gives a second opinion.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from archspec import InputError, Spec, build
from archspec.graph.ir import node_key, path_text
from archspec_runtime.analysis.bench import random_input
from archspec_runtime.diffusion.registry import signature_of

# fvcore counts these, but a MAC here belongs to a matrix product or a convolution.
_NOT_PRODUCTS = ["layer_norm", "group_norm", "batch_norm", "instance_norm", "adaptive_avg_pool2d"]
_NOT_PRODUCTS += ["upsample_nearest2d", "upsample_bilinear2d", "grid_sampler"]
_WHOLE = ""  # the model's own name among its modules


def check_by_tracing(spec: Spec) -> None:
    if differences := trace_differences(spec):
        heading = f"{spec.name}: the model that is built differs from its graph"
        raise InputError("\n  ".join([heading, *differences]))


def trace_differences(spec: Spec) -> list[str]:
    model = build(spec).eval().requires_grad_(False)
    others = (
        random_input(input_spec, 1, torch.device("cpu"))
        for input_spec in signature_of(spec).input_specs
    )
    inputs = torch.randn(1, *spec.image.shape), torch.rand(1), *others
    caller, modules = _AllOutputs(model, list(spec.graph.outputs)), dict(model.named_modules())
    shapes, macs = _count_with_torch(caller, inputs)
    fvcores, differences = _count_with_fvcore(caller, inputs), []

    def compare(
        name: str, what: str, counted: object, real: object, by: str = "in the model"
    ) -> None:
        if counted != real:
            differences.append(f"{name}: {what} {counted} by the graph, but {real} {by}")

    costs = {}
    for path, node in spec.graph.walk():
        if (key := node_key(path)) in modules:  # the rest are formulas
            costs[key] = path_text(path), spec.graph.cost_at(path, node)
            compare(
                path_text(path), "shapes", [x.shape for x in node.outputs.values()], shapes[key]
            )
    for key, (name, cost) in (costs | {_WHOLE: ("in all", spec.graph.cost)}).items():
        compare(name, "parameters", cost.params, _own_parameters(modules[key]))
        compare(name, "MACs", cost.macs, macs[key])
        if cost.macs == macs[key]:
            compare(name, "MACs", cost.macs, int(fvcores[f"model.{key}".rstrip(".")]), "by fvcore")
    if spec.graph.ties:  # a layer that saves no weights might still have some of its own
        distinct = sum(param.numel() for param in model.parameters())
        compare("in all", "distinct parameters", spec.graph.cost.params, distinct)
    return differences


def _own_parameters(layer: nn.Module) -> int:
    """Without those of an earlier use, which have no keys here."""
    saved = set(layer.state_dict(keep_vars=True).values())
    return sum(param.numel() for param in layer.parameters() if param in saved)


class _AllOutputs(nn.Module):
    """Returns what every layer gives too, since a tracer drops work whose result nobody reads."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        made: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self.model.modules():
                hooks.enter_context(
                    layer.register_forward_hook(lambda *a: made.extend(_tensors(a[2])))
                )
            return (*self.model(*inputs, outputs=self.names).values(), *made)


def _count_with_torch(
    caller: _AllOutputs, inputs: tuple[Tensor, ...]
) -> tuple[dict[str, list[tuple[int, ...]]], Counter[str]]:
    """Each module's output shapes, and its MACs."""
    by_vector = dict.fromkeys(
        [torch.ops.aten.mv, torch.ops.aten.dot], lambda a, b, **_: 2 * math.prod(a)
    )
    counter, shapes = FlopCounterMode(display=False, custom_mapping=by_vector), {}
    macs: Counter[str] = Counter()

    def enter(key: str, layer: nn.Module, arguments: Any) -> None:
        macs[key] -= counter.get_total_flops() // 2

    def leave(key: str, layer: nn.Module, arguments: Any, output: Any) -> None:
        macs[key] += counter.get_total_flops() // 2
        shapes[key] = [tuple(tensor.shape[1:]) for tensor in _tensors(output)]

    # The counter knows no fused attention of the CPU's.
    with ExitStack() as hooks, sdpa_kernel(SDPBackend.MATH), counter:
        for key, layer in caller.model.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(partial(enter, key)))
            hooks.enter_context(layer.register_forward_hook(partial(leave, key)))
        caller(*inputs)
    return shapes, macs


def _count_with_fvcore(caller: _AllOutputs, inputs: tuple[Tensor, ...]) -> Counter[str]:
    # As it is imported, it calls the removed torch.jit.script on a loss that is not used here.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        analysis = import_module("fvcore.nn").FlopCountAnalysis(caller, inputs)
    handlers: dict[str, Callable[..., Counter[str]]] = {
        **{f"aten::{op}": lambda *_: Counter() for op in _NOT_PRODUCTS},
        "aten::scaled_dot_product_attention": _fused_attention_macs,
    }
    analysis.set_op_handle(**handlers).unsupported_ops_warnings(False)
    with warnings.catch_warnings(action="ignore"):  # it rests on the deprecated torch.jit
        return analysis.uncalled_modules_warnings(False).by_module()


def _fused_attention_macs(inputs: list[Any], outputs: list[Any]) -> Counter[str]:
    """fvcore counts the fused kernel as nothing. This reads the shapes that it was called with."""
    q, k, v = (value.type().sizes() for value in inputs[:3])
    return Counter({"attention": math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])})


def _tensors(output: Any) -> list[Tensor]:
    return [x for x in (output if isinstance(output, tuple) else [output]) if isinstance(x, Tensor)]
