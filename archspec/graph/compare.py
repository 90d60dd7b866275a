"""What differs between two specs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from archspec.graph.ir import Edge, Graph, Path, path_text
from archspec.graph.op import MAIN
from archspec.graph.spec import Spec
from archspec.graph.stages import Stage, stages
from archspec.graph.types import dimensions
from archspec.spec.diagnostics import shown

_ABSENT = "-"


@dataclass(frozen=True)
class Change:
    name: str
    what: str
    params: int
    macs: int


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The entries that differ at any depth, by dotted name, as they would be written."""
    before, after = dict(_flat(old)), dict(_flat(new))
    pairs = {name: (before.get(name, _ABSENT), after.get(name, _ABSENT)) for name in before | after}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def setting_changes(before: Spec, after: Spec) -> dict[str, tuple[str, str]]:
    """A module whose fields follow from other parameters would only repeat their changes."""
    old, new = before.document.params, after.document.params
    same = {name for name in old.keys() & new if old[name].default == new[name].default}
    echoes = {name for name in same if isinstance(old[name].default, dict)}

    def settings(spec: Spec) -> dict[str, Any]:
        params = {name: value for name, value in spec.graph.params.items() if name not in echoes}
        inputs = {name: asdict(origin) for name, origin in spec.graph.origins.items()}
        return params | {"inputs": inputs} | spec.recipe

    return differences(settings(before), settings(after))


def stage_changes(before: Graph, after: Graph) -> Iterator[Change]:
    old, new = _by_name(before), _by_name(after)
    for name in old | new:
        a, b = old.get(name), new.get(name)
        if not (a and b):
            what = f"added: {b.summary}" if b else f"removed: {a and a.summary}"
        elif a.summary != b.summary:
            what = f"{a.summary} -> {b.summary}"
        elif changed := differences(_facts(a, old), _facts(b, new)):
            what = "\n".join(_distinct(changed))
        else:
            continue
        params, macs = (
            (getattr(b.cost, figure) if b else 0) - (getattr(a.cost, figure) if a else 0)
            for figure in ("params", "macs")
        )
        yield Change(name, what, params, macs)


def _distinct(changed: dict[str, tuple[str, str]]) -> list[str]:
    """A line for each change, where it first shows. A new op stands for all inside its node."""
    swapped = [fact.removesuffix("op") for fact in changed if fact.endswith(".op")]
    lines: dict[str, list[str]] = {}
    for fact, (was, now) in changed.items():
        if not any(fact.startswith(node) and fact != f"{node}op" for node in swapped):
            kind = re.sub(r"\[\d+\]", "", fact)
            lines.setdefault(kind, []).append(_line(fact, was, now))
    ordered = sorted(lines.items(), key=lambda item: item[0].endswith((".in", ".weights")))
    return [
        first + f" (and {len(rest)} more like it)" * bool(rest) for _, (first, *rest) in ordered
    ]


def _line(fact: str, was: str, now: str) -> str:
    if fact.endswith(".op") and _ABSENT in (was, now):
        what = f"added: {now}" if was == _ABSENT else f"removed: {was}"
        return f"{fact.removesuffix('.op')} {what}"
    return f"{fact}: {was} -> {now}"


def _by_name(graph: Graph) -> dict[str, Stage]:
    """A repeat that a splice cuts in two is one stage here."""
    joined: dict[str, Stage] = {}
    for stage in stages(graph):
        earlier = joined[stage.name].nodes if stage.name in joined else ()
        joined[stage.name] = Stage(stage.path, earlier + stage.nodes, graph)
    return joined


def _facts(stage: Stage, others: dict[str, Stage]) -> dict[str, Any]:
    """All that fixes what a stage computes, the most telling first."""
    ends = {other.nodes[-1].path: name for name, other in others.items()}
    facts: dict[str, Any] = {"output": dimensions(stage.nodes[-1].edges[0].type)}
    facts["weights"] = stage.shares.removeprefix("weights ") or "its own"
    for node in stage.nodes:
        inner = node.callee.walk(node.path) if isinstance(node.callee, Graph) else ()
        for path, part in [(node.path, node), *inner]:
            fields = {} if isinstance(part.callee, Graph) else part.callee.model_dump()
            reads = [source_name(edge, ends) for edge in part.inputs.values()]
            name = path_text(path[len(stage.path) - 1 :])
            facts[name] = {"op": part.callee.name, **fields, "in": reads}
            facts[name]["weights"] = path_text(stage.model.ties.get(path, ())) or "its own"
    return facts


def source_name(edge: Edge, names: Mapping[Path, str] = frozendict()) -> str:
    node = names.get(edge.source) or path_text(edge.source)
    return node if node and edge.port == MAIN else ".".join(filter(None, [node, edge.port]))


def _flat(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, shown(value)
