"""Whether a spec's recipe fits its model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from archspec.graph.ir import node_key, path_text
from archspec.graph.spec import Spec
from archspec.graph.types import Tokens
from archspec.spec.diagnostics import Fault, Place, unknown
from archspec.spec.loader import SHIPPED, find_file
from archspec.spec.processes import PROCESS_RULES, SCALARS


def with_usable_defaults(spec: Spec) -> Spec:
    """Our own sampling settings give way to how the model is trained. The user's do not."""
    usable: dict[str, Any] = {}
    if not spec.train.label_dropout:  # the null label is never trained
        usable["cfg"] = 1.0
    rules = PROCESS_RULES[spec.train.process]
    if rules.solvers and spec.sample.solver not in rules.solvers:
        usable["solver"] = rules.solvers[0]
    if not rules.takes_floor:
        usable["floor"] = 0.0
    usable = {name: value for name, value in usable.items() if not spec.is_user_set("sample", name)}
    return replace(spec, sample=spec.sample.model_copy(update=usable)) if usable else spec


def recipe_faults(spec: Spec) -> list[tuple[Fault, Place]]:
    return [*_model_faults(spec), *_sweep_faults(spec), *_process_faults(spec)]


def _model_faults(spec: Spec) -> Iterator[tuple[Fault, Place]]:
    """Where a loss, `freeze` or guidance names what the model lacks."""
    document, outputs = spec.document, spec.graph.outputs
    for name, loss in spec.train.losses.items():
        place = document.recipe["train"].where("losses", name, "output")
        if loss.output not in document.outputs:
            yield unknown("output", loss.output, document.outputs), place
        elif name in spec.losses:
            kind, is_image = outputs[loss.output].type, loss.reads == "image"
            if kind != spec.image if is_image else not isinstance(kind, Tokens) or kind.prefix:
                message = f"the loss `{name}` reads `{loss.output}`, which is {kind}"
                needed = spec.image if is_image else "a grid of tokens with no prefix"
                yield Fault(message, f"a loss of kind `{loss.name}` needs {needed}"), place
    if not spec.losses:
        fault = Fault("every loss is switched off", "give one a `weight` above 0")
        yield fault, document.recipe["train"].where("losses", "flow", "weight")
    nodes = (
        {node_key(path): path_text(path) for path in spec.graph.paths} if spec.train.freeze else {}
    )
    for name in spec.train.freeze:
        if node_key(name) not in nodes:
            yield unknown("node", name, nodes.values()), document.recipe["train"].where("freeze")
    dropout = document.recipe["train"].where("label_dropout")
    scale = document.recipe["sample"].where("cfg")
    is_guided = spec.is_droppable and spec.sample.cfg != 1
    if (
        is_guided
        and not spec.train.label_dropout
        and document.layer(scale) < document.layer(dropout)
    ):
        message = f"without label dropout, `cfg: {spec.sample.cfg:g}` ({scale}) has no null label"
        yield Fault(message, "set `sample.cfg` here too: 1 is no guidance"), dropout
    early = spec.sample.internal_output
    if spec.sample.internal and not any(
        loss.output == early and loss.reads == "image" for loss in spec.losses.values()
    ):
        message = f"internal guidance needs an image output `{early}` that a loss trains"
        hint = "name one in `sample.internal_output`, or set `sample.internal` to 0"
        yield Fault(message, hint), document.recipe["sample"].where("internal")


def _sweep_faults(spec: Spec) -> Iterator[tuple[Fault, Place]]:
    """Where a score would ask for weights or for guidance that the run will not have."""
    train, sample, score, recipe = spec.train, spec.sample, spec.score, spec.document.recipe
    if score.ema_width and not train.tracked_widths:
        fault = Fault("this run tracks no post-hoc EMA", "train with `train.snapshot_every` set")
        yield fault, recipe["score"].where("ema_width")
    if score.ema not in (None, "raw", *train.ema):
        fault = Fault(f"{score.ema} is not one of `train.ema`", "add it there")
        yield fault, recipe["score"].where("ema")
    if spec.needs_guide and not (sample.guide or sample.guide_step):
        hint = "name a model with `sample.guide`, or an earlier step with `sample.guide_step`"
        section, field = (
            ("score", "search") if sample.autoguidance == 1 else ("sample", "autoguidance")
        )
        yield Fault("autoguidance needs a guide", hint), recipe[section].where(field)
    if score.search == "cfg" and not (spec.is_droppable and train.label_dropout):
        fault = Fault("CFG needs a model that was trained with a condition and its dropout")
        yield fault, recipe["score"].where("search")


def _process_faults(spec: Spec) -> Iterator[tuple[Fault, Place]]:
    document, name = spec.document, spec.train.process
    rules, place = PROCESS_RULES[name], document.recipe["train"].where("process")
    for scalar in rules.needs:
        if scalar not in spec.scalars.values():
            hint = f"add `{scalar}: scalar` to `inputs:`, and a node that reads it"
            if find_file(f"lib/{name}", [SHIPPED]):
                hint = f"add lib/{name} to `extends:`"
            yield Fault(f"`{name}` needs the input `{scalar}`, which this model lacks", hint), place
    for input_name, scalar in spec.scalars.items():
        if scalar not in (given := (*SCALARS, *rules.gives)):
            fault = unknown("scalar", scalar, given, f"the process `{name}`")
            yield fault, document.inputs[input_name].where("from")
    if rules.solvers and spec.sample.solver not in rules.solvers:
        solver = document.recipe["sample"].where("solver")
        message = f"`{name}` cannot use the solver `{spec.sample.solver}`"
        fault = Fault(message, f"set `sample.solver` to {' or '.join(rules.solvers)}")
        yield fault, max(solver, place, key=document.layer)
    (low, high), steps = spec.sample.cfg_interval, spec.sample.steps
    is_by_step = "span" in rules.needs and "guidance_start" not in spec.scalars.values()
    if is_by_step and spec.sample.cfg != 1 and low and (int(low * steps) + 1) / steps >= high:
        message = f"no step starts inside {low:g} to {high:g}, so none would be guided"
        fault = Fault(message, "begin `sample.cfg_interval` at 0, or take more steps")
        yield fault, document.recipe["sample"].where("cfg_interval")
    if spec.learns_guidance and spec.sample.cfg < 1:
        fault = Fault("this model has learned guidance for scales from 1 up", "1 is none")
        yield fault, document.recipe["sample"].where("cfg")
