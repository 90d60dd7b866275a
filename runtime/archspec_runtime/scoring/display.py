"""Scores for people. One from unofficial Inception weights says so wherever it is shown."""

from collections.abc import Collection
from typing import Any

from archspec.spec.metrics import METRICS
from archspec.spec.recipe import GUIDE_FIELDS, Role, Sample, fields_with

OFFICIAL = "official"
NAMES: dict[str, str] = {name: facts.heading for name, facts in METRICS.items()}
HIGHER_IS_BETTER = {name for name, facts in METRICS.items() if facts.is_higher_better}
_OF_INCEPTION = {name for name, facts in METRICS.items() if facts.network == "inception"}


def as_loss(metric: str, value: float) -> float:
    """So that less is better."""
    return -value if metric in HIGHER_IS_BETTER else value


def primary_metric(metrics: Collection[str]) -> str:
    """The one to judge by, where none is named."""
    return next(name for name in ("fid", "fd_dinov2", *metrics) if name in metrics)


def heading(metric: str, protocols: list[dict[str, Any]]) -> str:
    is_unofficial = any(p.get("inception", OFFICIAL) != OFFICIAL for p in protocols)
    is_marked = is_unofficial and metric in _OF_INCEPTION
    return f"{NAMES[metric]} (unofficial weights)" if is_marked else NAMES[metric]


def number(value: float) -> str:
    return f"{value:.{2 if abs(value) >= 1 else 4}f}"


def protocol_text(protocol: dict[str, Any]) -> str:
    height, width = protocol["size"]
    parts = [
        f"{protocol['samples']:,} images of {height}x{width}",
    ]
    parts += [f"{protocol['labels']} labels"] if protocol["labels"] != "given" else []
    parts.append(f"reference {protocol['reference']}")
    parts += [f"inputs {protocol['inputs']}"] if "inputs" in protocol else []
    parts += [f"{protocol['inception']} Inception weights"] if "inception" in protocol else []
    return ", ".join(parts + [protocol[name] for name in ("dinov2",) if name in protocol])


def sampler_of(recipe: Sample) -> dict[str, Any]:
    """As a score says how its images were drawn."""
    usual = {"sigmas"} if recipe.sigmas == Sample().sigmas else set()  # few processes read them
    usual |= GUIDE_FIELDS if recipe.autoguidance == 1 else set()
    return recipe.model_dump(mode="json", exclude=fields_with(Sample, Role.NONE) | usual)


def summary_line(result: dict[str, Any]) -> str:
    found = [metric for metric in NAMES if metric in result]
    return ", ".join(f"{heading(m, [result['protocol']])} {number(result[m])}" for m in found)
