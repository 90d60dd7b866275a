"""Running a plain model fast: precision, marks, kernels and compilation, applied from outside."""

import copy
import os
import platform
import shutil
import sysconfig
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
lazy from tqdm import tqdm

from archspec import InputError
from archspec.codegen.source import define, generate
from archspec.graph.checked import Spec
from archspec.graph.ir import Graph, Node
from archspec.graph.passes import marks
from archspec.graph.types import values
from archspec.nn.linear import Conv, Linear, uninitialised
from archspec.spec.recipe import Kernels, Sample, Train
from archspec_runtime.system.devices import has_bf16, keep_freed_memory, peak_flops
lazy from archspec.nn.head_kernels import use_head_kernels
lazy from archspec.nn.kernels import use_kernels

# What compiling saves for each value that a block's ops write in one forward pass, in seconds.
# The CPU's is measured on small transformers; the GPU's is an estimate from memory bandwidth.
_SECONDS_SAVED = {"cpu": 2e-10, "cuda": 4e-12}
_SECONDS_TO_COMPILE = 8.0  # for one kind of block, with a cold cache


@dataclass(frozen=True)
class Execution:
    device: torch.device
    precision: Literal["fp32", "bf16"]
    compiled: bool
    kernels: Kernels = "torch"

    @classmethod
    def choose(
        cls, graph: Graph, device: torch.device, recipe: Train | Sample, passes: int
    ) -> Execution:
        """Settle each "auto", for this many forward passes of one image; a backward pass is two."""
        precision, compile = recipe.precision, recipe.compile
        if recipe.kernels == "triton" and device.type != "cuda":
            raise InputError("`kernels: triton` needs a CUDA device\n  hint: set it to torch")
        if precision == "auto":
            precision = "bf16" if has_bf16(device) else "fp32"
        if compile == "auto":
            blocks = _worth_compiling(graph, device, is_training=isinstance(recipe, Train))
            compile = can_compile(device) and _repays(blocks, device, passes)
        elif compile and not can_compile(device):
            raise InputError(
                "torch.compile needs a C++ compiler, Python's headers, and a CPU or a CUDA device\n"
                "  hint: install g++ and python3-dev, or leave `compile` at auto"
            )
        return cls(device, precision, compile, recipe.kernels)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def eagerly(self) -> AbstractContextManager[Any]:
        """For a few passes in another mode, which would not repay compiling again."""
        return torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()

    def prepare(
        self, model: nn.Module, graph: Graph, recompute: bool = False, is_as_built: bool = True
    ) -> nn.Module:
        """Move, mark and compile `model` in place, for the mode it is in. Its keys stay."""
        model.to(self.device)
        for key, name, value in marks(graph) if is_as_built else ():
            setattr(model.get_submodule(key), name, value)
        if self.kernels == "triton":
            use_kernels(model)
            if is_as_built:  # it would pass over a hook on a norm
                use_head_kernels(model)
        if self.device.type == "cpu":
            keep_freed_memory()
        if self.compiled:
            tqdm.set_lock(threading.RLock())  # or the compiler's bars start a process for theirs
            # All blocks of a class share one function, which has a variant for each kind of block.
            config = torch._dynamo.config
            nodes = _worth_compiling(graph, self.device, model.training)
            config.recompile_limit = max(config.recompile_limit, 8 * _kinds(nodes))
            # A CPU's tanh from exp is much faster, and its error is far below bf16's.
            options: dict[str, Any] = {"cpp.use_decompose_tanh": self.precision == "bf16"}
            for module in (model.get_submodule(node.key) for node in nodes):
                module.forward = torch.compile(module.forward, dynamic=False, options=options)
        if recompute:
            for module in (model.get_submodule(block.key) for block in graph.blocks):
                module.forward = partial(checkpoint, module.forward, use_reentrant=False)
        return model

    def for_inference(self, model: nn.Module, graph: Graph) -> nn.Module:
        """A twin of `model` in eval mode, with the weights that autocast would cast cast once."""
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        weights: dict[int, Any] = {}
        for module in model.modules():
            kind = dtype if isinstance(module, nn.Linear | nn.Conv2d) else torch.float32
            for weight in module.parameters(recurse=False):
                weights[id(weight)] = nn.Parameter(weight.detach().to(self.device, kind), False)
        is_as_built = _is_as_built(model)
        twin = self.prepare(copy.deepcopy(model, weights).eval(), graph, is_as_built=is_as_built)
        for module in twin.modules() if is_as_built else ():
            if isinstance(module, Linear | Conv):
                module.hold_weights()
        return twin

    @property
    def peak_flops(self) -> float | None:
        return peak_flops(self.device) if self.precision == "bf16" else None

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}, {'compiled' if self.compiled else 'eager'}"


def can_compile(device: torch.device) -> bool:
    compiler = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return device.type in _SECONDS_SAVED and has_headers and shutil.which(compiler) is not None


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
        return [n for n in modules if n.block is not None or _written(n) >= graph.widest // 8]
    if is_training:
        return graph.blocks
    return [block for block in graph.blocks if all(op.fuses for _, op in block.primitives())]


def _written(node: Node) -> int:
    """The values that its ops write for one image."""
    return sum(values(kind) for inner, _ in node.primitives() for kind in inner.outputs.values())


def _repays(blocks: list[Node], device: torch.device, passes: int) -> bool:
    saved = passes * sum(map(_written, blocks)) * _SECONDS_SAVED[device.type]
    return saved > _SECONDS_TO_COMPILE * (1 + _kinds(blocks))
