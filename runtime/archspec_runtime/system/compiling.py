"""torch.compile on the parts of a model that gain by it."""

import importlib
import logging
import os
import platform
import shutil
import sysconfig
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import torch
from torch import fx, nn
lazy from torch._inductor.compile_fx import compile_fx
lazy from tqdm import tqdm

from archspec import InputError
from archspec.graph.ir import Node
from archspec_runtime.system.devices import has_bf16
lazy from archspec_runtime.system.kernels.float8 import use_float8
lazy from archspec_runtime.system.kernels.fusion import fuse

type Pass = Callable[[fx.GraphModule], None]


def can_compile(device: torch.device) -> bool:
    compiler = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return device.type in ("cpu", "cuda") and has_headers and shutil.which(compiler) is not None


@cache  # it is asked for each batch, and searches the PATH
def has_triton(device: torch.device) -> bool:
    """Whether our kernels can run. Triton has none for GPUs before Ampere."""
    return device.type == "cuda" and can_compile(device) and has_bf16(device)


def check_float8(device: torch.device, is_compiled: bool) -> None:
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 9):
        message = "`precision: fp8` needs a GPU with float8, such as an H100 or an RTX 4090"
        raise InputError(f"{message}\n  hint: set it to auto")
    if not is_compiled:
        raise InputError("`precision: fp8` must be compiled\n  hint: set `compile` to auto")
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)  # of torchao's own calls
    importlib.import_module("torchao")


def compile_parts(
    model: nn.Module, nodes: list[Node], device: torch.device, precision: str, has_kernels: bool
) -> None:
    # All blocks of a class share one function, which has a variant for each kind of block.
    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, 8 * len({node.callee for node in nodes}))
    for node in nodes:
        passes: tuple[Pass, ...] = (fuse,) if has_kernels else ()
        if precision == "fp8" and node.block is not None:
            passes += (use_float8,)
        module = model.get_submodule(node.key)
        module.forward = compiled(module.forward, device, precision, passes)


def compiled[F: Callable[..., Any]](
    function: F, device: torch.device, precision: str, passes: tuple[Pass, ...] = ()
) -> F:
    tqdm.set_lock(threading.RLock())  # or the compiler's bars start a process for theirs
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # "No CUDA runtime"
    options: dict[str, Any] = {"combo_kernels": True}  # the casts of all weights in one launch
    if device.type == "cpu":  # tanh from exp is much faster, and its error is far below bf16's
        options = {"cpp.use_decompose_tanh": precision == "bf16"}
    backend = _inductor_after(passes) if passes else "inductor"
    return cast("F", torch.compile(function, dynamic=False, backend=backend, options=options))


@cache  # what was compiled serves only the same backend
def _inductor_after(passes: tuple[Pass, ...]) -> Callable[..., Any]:
    def backend(module: fx.GraphModule, inputs: list[Any], options: dict[str, Any]) -> Any:
        for run in passes:
            run(module)
        return compile_fx(module, inputs, config_patches=options)

    return backend
