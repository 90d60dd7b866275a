"""Running a plain model fast: precision, passes, kernels and compilation, from outside."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from archspec import InputError
from archspec.codegen.source import define, generate
from archspec.estimate.timing import COMPILE_SECONDS
from archspec.graph.footprint import Mode
from archspec.graph.ir import Graph, Node
from archspec.graph.passes import layer_options
from archspec.graph.spec import Spec
from archspec.graph.types import numel
from archspec.nn.linear import Conv, Linear, uninitialised
from archspec.spec.recipe import Sample, Train
from archspec_runtime.system.compiling import can_compile, check_float8, compile_parts, has_triton
from archspec_runtime.system.cuda_graphs import CudaGraphed
from archspec_runtime.system.devices import has_bf16, keep_freed_memory, known_gpu
from archspec_runtime.system.sparse_attention import attend_with, sparse_attention_auto
lazy from archspec_runtime.system.kernels.heads import use_head_kernels
lazy from archspec_runtime.system.kernels.sparse import sparse


@dataclass(frozen=True)
class Execution:
    device: torch.device
    precision: Literal["fp32", "bf16", "fp8"]
    compiled: bool
    kernels: Literal["torch", "triton"] = "torch"

    @classmethod
    def choose(
        cls,
        graph: Graph,
        device: torch.device,
        recipe: Train | Sample,
        seconds: Callable[[Execution], float] | None = None,
    ) -> Execution:
        """Settle each "auto". `seconds` estimates the work in hand, which otherwise has no end."""
        precision, compile = recipe.precision, recipe.compile
        if recipe.kernels == "triton" and device.type != "cuda":
            raise InputError("`kernels: triton` needs a CUDA device\n  hint: set it to torch")
        if precision == "auto":
            precision = "bf16" if has_bf16(device) else "fp32"
        if precision == "fp8":
            check_float8(device, is_compiled=bool(compile))
            compile = True
        if compile is True and not can_compile(device):
            raise InputError(
                "torch.compile needs a C++ compiler, Python's headers, and a CPU or a CUDA device\n"
                "  hint: install g++ and python3-dev, or leave `compile` at auto"
            )

        def way(is_compiled: bool) -> Execution:
            is_gain = recipe.kernels == "auto" and is_compiled and has_triton(device)
            kernels: Any = "triton" if is_gain or recipe.kernels == "triton" else "torch"
            return cls(device, precision, is_compiled, kernels)

        chosen = way(bool(compile) and can_compile(device))
        if compile == "auto" and chosen.compiled and seconds:
            nodes = _worth_compiling(graph, device, is_training=isinstance(recipe, Train))
            eager = way(is_compiled=False)
            if seconds(eager) <= seconds(chosen) + COMPILE_SECONDS * (1 + _kinds(nodes)):
                return eager
        return chosen

    def mode(self, is_training: bool) -> Mode:
        """For the estimate."""
        itemsize, is_gpu = 4 if self.precision == "fp32" else 2, self.device.type == "cuda"
        return Mode(itemsize, self.compiled, is_training, is_gpu, self.kernels == "triton")

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision != "fp32")

    def eagerly(self) -> AbstractContextManager[Any]:
        """For a few passes in another mode, which would not repay compiling again."""
        return torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()

    def prepare(
        self, model: nn.Module, graph: Graph, recompute: bool = False, is_as_built: bool = True
    ) -> nn.Module:
        """Move, tune and compile `model` in place, for the mode it is in. Its keys stay."""
        model.to(self.device)
        for key, name, value in layer_options(graph) if is_as_built else ():
            setattr(model.get_submodule(key), name, value)
        attend_with(model, sparse if self.kernels == "triton" else sparse_attention_auto)
        if self.kernels == "triton" and is_as_built:  # it would pass over a hook on a norm
            use_head_kernels(model)
        if self.device.type == "cpu":
            keep_freed_memory()
        if self.compiled:
            nodes = _worth_compiling(graph, self.device, model.training)
            compile_parts(model, nodes, self.device, self.precision, self.kernels == "triton")
        if recompute:
            for module in (model.get_submodule(block.key) for block in graph.blocks):
                module.forward = partial(checkpoint, module.forward, use_reentrant=False)
        return model

    def for_inference(
        self, model: nn.Module, graph: Graph, uses_cuda_graph: bool = False
    ) -> nn.Module:
        """A twin of `model` in eval mode, with the weights that autocast would cast cast once."""
        dtype = torch.float32 if self.precision == "fp32" else torch.bfloat16
        weights: dict[int, Any] = {}
        for module in model.modules():
            kind = dtype if isinstance(module, nn.Linear | nn.Conv2d) else torch.float32
            for weight in module.parameters(recurse=False):
                weights[id(weight)] = nn.Parameter(weight.detach().to(self.device, kind), False)
        is_as_built = _is_as_built(model)
        twin = self.prepare(copy.deepcopy(model, weights).eval(), graph, is_as_built=is_as_built)
        for module in twin.modules() if is_as_built else ():
            if isinstance(module, Linear | Conv):
                module.cache_weights()
        return CudaGraphed(twin, self.device) if uses_cuda_graph and is_as_built else twin

    @property
    def peak_flops(self) -> float | None:
        """The maker's rate, for a GPU that is known."""
        gpu = known_gpu(self.device)
        return gpu.peak_flops(self.mode(is_training=True).itemsize) if gpu else None

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}, {'compiled' if self.compiled else 'eager'}"


def _is_as_built(model: Any) -> bool:
    """The graph says nothing about a model in which a user has swapped a layer or set a hook."""
    layers = dict(model.named_modules())
    if any(
        m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in layers.values()
    ):
        return False
    return {key: type(layer) for key, layer in layers.items()} == _layer_types(model.spec)


@lru_cache(maxsize=8)
def _layer_types(spec: Spec) -> dict[str, type]:
    with uninitialised(), torch.random.fork_rng([]):
        return {key: type(layer) for key, layer in define(generate(spec))().named_modules()}


def _kinds(blocks: list[Node]) -> int:
    return len({block.callee for block in blocks})


def _worth_compiling(graph: Graph, device: torch.device, is_training: bool) -> list[Node]:
    if device.type == "cuda":  # an eager head or embedding would move its tokens many times
        modules = [node for node in graph.nodes if isinstance(node.callee, Graph)]
        return [
            n
            for n in modules
            if n.block is not None or _written(n) >= graph.max_activation_size // 8
        ]
    if is_training:
        return graph.blocks
    return [
        block
        for block in graph.blocks
        if all(op.gains_from_compiling for _, op in block.primitives())
    ]


def _written(node: Node) -> int:
    """The values that its ops write for one image."""
    return sum(numel(kind) for inner, _ in node.primitives() for kind in inner.outputs.values())
