"""Running out of memory, told as the setting to change."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from archspec import InputError, Spec
from archspec.graph.ir import Graph, Node
from archspec_runtime.execution import Execution
from archspec_runtime.ranks import Ranks


def check_memory(spec: Spec, execution: Execution, ranks: Ranks) -> None:
    """A system short of main memory kills a process without a word, so refuse what cannot fit."""
    if execution.device.type != "cpu":
        return
    recipe = spec.train
    kept = [_kept_values(node) for node in spec.graph.nodes]
    values = max(kept, default=0) if recipe.activation_checkpointing else sum(kept)
    images = recipe.batch_size // (ranks.size * recipe.accumulation)
    least = values * images * (2 if execution.precision == "bf16" else 4) * (not recipe.freeze)
    least += 4 * spec.graph.cost.params
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if least > total:
        message = f"a step needs over {least / 2**30:,.0f} GiB, and there are {total / 2**30:,.0f}"
        raise InputError(
            f"{message}\n  hint: {_remedies(spec, ranks, math.ceil(3 * least / total))}"
        )


@contextmanager
def explaining_memory(spec: Spec, ranks: Ranks) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        texts = "can't allocate memory", "out of memory"  # the CPU's and MPS's are plain errors
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory and not any(text in str(error) for text in texts):
            raise
        hint = _remedies(spec, ranks, 2)
        raise InputError(f"{ranks.device} ran out of memory\n  hint: {hint}") from None


def _kept_values(node: Node) -> int:
    """The backward pass needs at least the inputs of every product."""
    if isinstance(node.callee, Graph):
        return sum(map(_kept_values, node.callee.nodes))
    return sum(math.prod(kind.shape) for kind in node.input_types.values()) if node.cost.macs else 0


def _remedies(spec: Spec, ranks: Ranks, factor: int) -> str:
    recipe = spec.train
    parts = min(factor * recipe.accumulation, recipe.batch_size // ranks.size)
    settings = [f"train.accumulation={parts}"] * (parts > recipe.accumulation)
    settings += ["train.activation_checkpointing=true"] * (not recipe.activation_checkpointing)
    settings += ["train.parallel=fsdp"] * (ranks.size > 1 and recipe.parallel != "fsdp")
    if not settings:
        return "use more devices, or a smaller model"
    return f"--set {' or '.join(settings)} takes the same steps in less memory"
