"""A spec that has passed every check: its graph and its recipe."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from archspec.graph.edit_effects import idle_fields, touched, unmatched
from archspec.graph.elaborate import elaborate, model_scope
from archspec.graph.error_places import at_users_lines
from archspec.graph.ir import PREDICTION, Graph, node_key, path_text
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.types import Image, Label, Scalar, Tokens
from archspec.spec.diagnostics import Fault, Place, Problem, SpecError, unknown
from archspec.spec.document import Document
from archspec.spec.expressions import evaluate
from archspec.spec.loader import SHIPPED, find_file
from archspec.spec.losses import Loss
from archspec.spec.processes import PROCESS_RULES, SCALARS
from archspec.spec.recipe import SECTIONS, Data, Sample, Score, Train
from archspec.spec.source import PATHS, Table
from archspec.spec.values import Checked, validate

_MOST_IDLE = 10  # edits to report: telling each takes another pass over the model


@dataclass(frozen=True, eq=False)
class Spec:
    document: Document
    graph: Graph
    data: Data
    train: Train
    sample: Sample
    score: Score

    @property
    def name(self) -> str:
        return self.document.name

    @property
    def image(self) -> Image:
        return next(kind for kind in self.graph.inputs.values() if isinstance(kind, Image))

    @property
    def classes(self) -> int:
        """The number of classes, which is also the null label. 0 for a model without labels."""
        return sum(kind.classes for kind in self.graph.inputs.values() if isinstance(kind, Label))

    @property
    def is_droppable(self) -> bool:
        """Whether it has a condition that dropout and guidance make null."""
        return bool(self.classes) or any(o.droppable for o in self.graph.origins.values())

    @property
    def scalars(self) -> dict[str, str]:
        """The inputs that the process gives, each with which of its scalars it is."""
        origins, types = self.graph.origins.items(), self.graph.inputs
        return {name: origin.source for name, origin in origins if isinstance(types[name], Scalar)}

    @property
    def learns_guidance(self) -> bool:
        is_mean = "span" in PROCESS_RULES[self.train.process].needs
        return is_mean and "guidance" in self.scalars.values()

    @property
    def needs_guide(self) -> bool:
        """For autoguidance."""
        return self.sample.autoguidance != 1 or self.score.search == "autoguidance"

    @property
    def own_guide_step(self) -> int:
        """The step of its own run that autoguidance reads, or 0."""
        return self.sample.guide_step or 0 if self.needs_guide and not self.sample.guide else 0

    @property
    def recipe(self) -> dict[str, dict[str, Any]]:
        """Every field of each section that has a value."""
        return {name: getattr(self, name).model_dump(exclude_none=True) for name in SECTIONS}

    @property
    def losses(self) -> dict[str, Loss]:
        """The terms that are in force: they have a weight, and their output is there."""
        terms = self.train.losses.items()
        return {n: loss for n, loss in terms if loss.weight and loss.output in self.graph.outputs}

    @property
    def sampled_outputs(self) -> list[str]:
        """The outputs that the recipe's sampler reads."""
        return [PREDICTION, self.sample.internal_output] if self.sample.internal else [PREDICTION]

    def states(self, section: str, field: str) -> bool:
        """Whether this recipe field is the user's own, and no default of ours."""
        table = self.document.recipe[section]
        return field in table and not table.where(field).shipped

    def unmet_expectations(self) -> list[Problem]:
        problems = []
        for figure, expected in self.document.expect.items():
            actual = getattr(self.graph.cost, figure)
            if abs(actual - expected.value) > expected.within:
                within = f" within {expected.within:,.0f}" if expected.within else ""
                message = (
                    f"`{figure}` is {actual:,}, not the expected {expected.value:,.0f}{within}"
                )
                hint = f"if the change is meant, write `{figure}: {actual}`"
                problems.append(Problem(expected.where("value"), message, hint))
        return problems

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # frozen, so copies of a model can share it


def check(document: Document) -> Spec:
    """Elaborate `document`, or raise a SpecError with every problem at the user's own line."""
    spec, problems = _attempt(document)
    if problems or not spec:
        raise SpecError(at_users_lines(document, problems, lambda other: _attempt(other)[1]))
    if problems := [*document.unused_declarations, *islice(_idle_edits(spec), _MOST_IDLE)]:
        raise SpecError(problems)
    return spec


def checked_or_none(document: Document) -> Spec | None:
    """For a search, which has no use for the reasons."""
    spec, problems = _attempt(document)
    return None if problems else spec


def _idle_edits(spec: Spec) -> Iterator[Problem]:
    document = spec.document
    done = touched(spec.graph)
    for number, edit in enumerate(document.edits):
        if edit in done or (edit.only_offers and edit.is_shipped):
            continue
        # What it matched may have been left out or replaced by a later edit.
        then = checked_or_none(replace(document, edits=document.edits[: number + 1]))
        if not then or edit not in touched(then.graph):
            yield unmatched(edit, spec.graph)
    yield from idle_fields(spec.graph)


def _attempt(document: Document) -> tuple[Spec | None, list[Problem]]:
    site = Site([])
    scope = model_scope(document, site)
    try:
        graph, recipe = each(
            lambda: elaborate(document, scope, site),
            lambda: each_of(
                SECTIONS, lambda n: _recipe(SECTIONS[n], document.recipe[n], scope, site)
            ),
        )
    except Failed:
        return None, site.problems
    except RecursionError:
        hint = "write each node and parameter below the ones that it reads"
        return None, [Problem(document.place, "too long a chain of forward references", hint)]
    spec = _with_usable_defaults(Spec(document, graph, **recipe))
    for fault, place in (*_recipe_faults(spec), *_sweep_faults(spec), *_process_faults(spec)):
        site.report(fault, place)
    return spec, site.problems


def _with_usable_defaults(spec: Spec) -> Spec:
    """Our own sampling settings give way to how the model is trained. The user's do not."""
    usable: dict[str, Any] = {}
    if not spec.train.label_dropout:  # the null label is never trained
        usable["cfg"] = 1.0
    rules = PROCESS_RULES[spec.train.process]
    if rules.solvers and spec.sample.solver not in rules.solvers:
        usable["solver"] = rules.solvers[0]
    if not rules.takes_floor:
        usable["floor"] = 0.0
    usable = {name: value for name, value in usable.items() if not spec.states("sample", name)}
    return replace(spec, sample=spec.sample.model_copy(update=usable)) if usable else spec


def _recipe_faults(spec: Spec) -> Iterator[tuple[Fault, Place]]:
    """Where the recipe does not fit the model."""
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


def _recipe[M: Checked](section: type[M], table: Table, scope: Scope, site: Site) -> M:
    try:
        return validate(section, _evaluated(table, scope, site))
    except SpecError as error:
        site.problems.extend(error.problems)
        raise Failed from None


def _evaluated(table: Table, scope: Scope, site: Site) -> Table:
    result = Table(table.place)

    def fill(key: str) -> None:
        result.copy_from(table, key)
        if isinstance(table[key], Table):
            result[key] = _evaluated(table[key], scope, site)
        elif key not in PATHS:
            with site.at(table.where(key)):
                result[key] = evaluate(table[key], scope.value)

    each_of(table, fill)
    return result
