"""Running out of memory, told as the setting to change."""

import math

from archspec import InputError, Spec
from archspec.graph.ir import Node
from archspec.graph.types import values
from archspec.launch import place_in_job
from archspec_runtime.system.devices import main_memory
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.ranks import Ranks


def check_memory(spec: Spec, execution: Execution, ranks: Ranks) -> None:
    """A system short of main memory kills a process without a word, so refuse what cannot fit."""
    if execution.device.type != "cpu":
        return
    recipe = spec.train
    kept = [_kept_values(node) for node in spec.graph.nodes]
    held = max(kept, default=0) if recipe.activation_checkpointing else sum(kept)
    images = recipe.batch_size // (ranks.size * recipe.accumulation)
    least = 4 * spec.graph.cost.params
    if not recipe.freeze:  # which may spare any part of the backward pass
        least += held * images * (2 if execution.precision == "bf16" else 4)
    total = main_memory()
    if least > total:
        message = f"a step needs over {least / 2**30:,.0f} GiB, and there are {total / 2**30:,.0f}"
        raise InputError(f"{message}\n  hint: {remedies(spec, math.ceil(3 * least / total))}")


def _kept_values(node: Node) -> int:
    """The backward pass needs at least the inputs of every product."""
    products = [inner for inner, _ in node.primitives() if inner.cost.macs]
    return sum(values(kind) for inner in products for kind in inner.input_types.values())


def remedies(spec: Spec, factor: int = 2) -> str:
    recipe, size = spec.train, (place_in_job() or (0, 1))[1]
    parts = min(factor * recipe.accumulation, recipe.batch_size // size)
    helps = {
        f"train.accumulation={parts}": parts > recipe.accumulation,
        "train.activation_checkpointing=true": not recipe.activation_checkpointing,
        "train.parallel=fsdp": size > 1 and recipe.parallel != "fsdp",
    }
    settings = [setting for setting, does in helps.items() if does]
    if not settings:
        return "use more devices, or a smaller model"
    return f"--set {' or '.join(settings)} takes the same steps in less memory"
