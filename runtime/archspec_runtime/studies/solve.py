"""Finding the value of a parameter at which a model meets a budget."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from archspec import InputError, Spec, SpecError
from archspec.api import changed
from archspec.estimate.devices import parse_device
from archspec.estimate.report import estimate
from archspec.estimate.training import StepPlan
from archspec.graph.check import checked_or_none
from archspec.graph.ir import Graph
from archspec.spec.diagnostics import Fault, listing, shown, unknown
from archspec.spec.overrides import Override, overridden
from archspec_runtime.studies.file import Solve

_LARGEST, _WIDEST_GAP = 2**15, 256  # in steps: of a value, and between values that make a model
_USUAL_PARAMETERS = ("width", "ffn.hidden")
_PROBES = (64, 1, 2, 3)  # a field takes one of these, which shows the nodes that have it


def cost_of(spec: Spec, solve: Solve) -> float:
    """Memory is that of a step without accumulation, unless the recipe says otherwise."""
    if not solve.device:
        return getattr(spec.graph.cost, solve.match)
    if solve.match == "train_bytes":  # `auto` would make any size fit
        plain = {
            name: v for name, v in vars(StepPlan()).items() if getattr(spec.train, name) == "auto"
        }
        spec = replace(spec, train=spec.train.model_copy(update=plain))
    try:
        return estimate(spec, parse_device(solve.device), solve.devices)[solve.match]
    except InputError as error:
        message, _, hint = str(error).partition("\n  hint: ")
        raise Fault(message, hint) from None


@dataclass(frozen=True)
class Budget:
    """What a row was sized for. A run takes its classes from the data, which may move its cost."""

    solve: Solve
    setting: Override
    other: Spec | None  # that of the row to match

    def miss(self, spec: Spec) -> float:
        target = cost_of(self.other, self.solve) if self.other else self.solve.to
        return cost_of(spec, self.solve) / (target or 1) - 1

    def purpose(self, title: str) -> str:
        solve = self.solve
        match = (
            solve.match.replace("_", " ").replace("macs", "MACs").replace("params", "parameters")
        )
        target = f"the {match} of {solve.of}" if solve.of else f"{solve.to:.4g} {match}"
        return f"{f'In {title}, ' * bool(title)}{solve.param} is chosen to match {target}."

    def note(self, spec: Spec) -> str:
        solve, value = self.solve, _as_typed(self.setting)
        return (
            f"{value}: {solve.match} {self.miss(spec):+z.1%} from {solve.of or f'{solve.to:.4g}'}"
        )


def solved(spec: Spec, solve: Solve, target: float) -> Override:
    """The setting that comes nearest, if that is near enough."""
    setting, miss = _nearest(spec, solve, target)
    if abs(miss) <= solve.within:
        return setting
    finer = _finer_parameter(spec, solve, target) or "solve for another parameter"
    wider = f"raise `within` from {solve.within:g} to {math.ceil(100 * abs(miss)) / 100:g}"
    message = f"`{solve.param}` comes nearest at {_as_typed(setting)}, which is {miss:+.1%} off"
    raise Fault(message, f"{finer}, or {wider}")


def _finer_parameter(spec: Spec, solve: Solve, target: float) -> str | None:
    """Advice on one that would do."""
    for param in _USUAL_PARAMETERS:
        with suppress(Fault, SpecError):
            _, miss = _nearest(spec, solve.model_copy(update={"param": param}), target)
            if abs(miss) <= solve.within:
                return f"use `param: {param}`, which comes within {abs(miss):.1%}"
    return None


def _as_typed(setting: Override) -> str:
    return f"{setting.name}={shown(setting.value)}"


def _nearest(spec: Spec, solve: Solve, target: float) -> tuple[Override, float]:
    """The setting and its relative miss. The cost must grow with the setting's whole number."""
    setting, now = _setter(spec, solve)

    @cache
    def cost_at(value: int) -> float | None:
        found = checked_or_none(overridden(spec.document, [setting(value)]))
        return cost_of(found, solve) if found else None

    # Heads and the like make a width a multiple of something, which divides the present one.
    divisors = (size for size in range(1, _WIDEST_GAP) if now % size == 0)
    step = math.lcm(solve.step, next((n for n in divisors if cost_at(now + n) is not None), 1))

    def cost(count: int) -> float | None:
        return cost_at(count * step)

    def first_valid(start: int, stop: int) -> int | None:
        counts = range(start, min(stop, start + _WIDEST_GAP))
        return next((count for count in counts if cost(count) is not None), None)

    seen, low, high = {}, 1, _LARGEST
    while low < high:  # doubling until it is passed, then halving
        middle = 2 * low - 1 if high == _LARGEST and 2 * low < high else (low + high) // 2
        if (count := first_valid(middle, high)) is not None:
            seen[count] = (cost(count) or 0) / (target or 1) - 1
        low, high = (count + 1, high) if count and seen[count] < 0 else (low, middle)
    if not seen:
        raise Fault(f"no whole number for `{solve.param}` gives a model")
    best = min(seen, key=lambda count: abs(seen[count]))
    larger = first_valid(best + 1, best + 4)
    if larger and len({cost_at(now), *map(cost, [*seen, larger])}) == 1:
        raise Fault(f"`{solve.param}` does not change `{solve.match}`", "solve for a size")
    return setting(best * step), seen[best]


def _setter(spec: Spec, solve: Solve) -> tuple[Callable[[int], Override], int]:
    """For `width`, `depths[1]` or a field such as `ffn.hidden`. With its present value."""
    place, params = solve.where("param"), spec.graph.params
    if "." in solve.param:
        return lambda value: Override(solve.param, value, place), _field_value(spec, solve)
    name, index = (
        entry.groups()
        if (entry := re.fullmatch(r"(\w+)\[(\d{1,4})\]", solve.param))
        else (solve.param, None)
    )
    if name not in params:
        raise unknown("parameter", name, params)
    if index is None:
        if type(params[name]) is not int:
            raise Fault(f"`{name}` is not a whole number", "solve for one, or for `depths[1]`")
        return lambda value: Override(name, value, place), params[name]
    at, values = int(index), params[name]
    if not isinstance(values, tuple) or at >= len(values):
        raise Fault(f"`{name}` has no item {at}", "items are counted from 0")
    if type(values[at]) is not int:
        raise Fault(f"`{solve.param}` is not a whole number")
    return lambda value: Override(name, [*values[:at], value, *values[at + 1 :]], place), values[at]


def _field_value(spec: Spec, solve: Solve) -> int:
    """The nodes must agree in it. One number for all would reshape the model, not resize it."""
    selector, _, field = solve.param.rpartition(".")
    probes = [Override(solve.param, value, solve.where("param")) for value in _PROBES]
    models = (checked_or_none(overridden(spec.document, [probe])) for probe in probes)
    edited = next(filter(None, models), None) or changed(spec, probes[:1])  # for its errors
    own = edited.document.edits[len(spec.document.edits) :]
    paths = {effect.path for effect in edited.graph.edits if effect.edit in own}
    callees = (node.callee for path, node in spec.graph.walk() if path in paths)
    values: list[Any] = [
        c.params.get(field) if isinstance(c, Graph) else getattr(c, field, None) for c in callees
    ]
    if not values or any(type(value) is not int for value in values):
        message = f"`{solve.param}` is not a whole-number field of some nodes"
        raise Fault(message, "solve for one such as `ffn.hidden`, or for a parameter")
    if len(sizes := sorted(set(values))) > 1:
        message = f"the nodes `{selector}` differ in `{field}`: {listing(list(map(str, sizes)))}"
        raise Fault(
            message, f"select those of one size, as in `body.{solve.param}`, or solve for `width`"
        )
    return sizes[0]
