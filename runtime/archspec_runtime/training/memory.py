"""Running out of memory, told as the setting to change."""

import math

from archspec import InputError, Spec
from archspec.graph.ir import Graph, Node
from archspec.launch import place_in_job
from archspec_runtime.devices import main_memory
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
    total = main_memory()
    if least > total:
        message = f"a step needs over {least / 2**30:,.0f} GiB, and there are {total / 2**30:,.0f}"
        raise InputError(f"{message}\n  hint: {remedies(spec, math.ceil(3 * least / total))}")


def _kept_values(node: Node) -> int:
    """The backward pass needs at least the inputs of every product."""
    if isinstance(node.callee, Graph):
        return sum(map(_kept_values, node.callee.nodes))
    return sum(math.prod(kind.shape) for kind in node.input_types.values()) if node.cost.macs else 0


def remedies(spec: Spec, factor: int = 2) -> str:
    recipe, size = spec.train, (place_in_job() or (0, 1))[1]
    parts = min(factor * recipe.accumulation, recipe.batch_size // size)
    settings = [f"train.accumulation={parts}"] * (parts > recipe.accumulation)
    settings += ["train.activation_checkpointing=true"] * (not recipe.activation_checkpointing)
    settings += ["train.parallel=fsdp"] * (size > 1 and recipe.parallel != "fsdp")
    if not settings:
        return "use more devices, or a smaller model"
    return f"--set {' or '.join(settings)} takes the same steps in less memory"
