"""Tables for people. They are plain text, so they read the same in a terminal and in a pipe."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from archspec.estimate.devices import GIB, Device
from archspec.estimate.training import StepPlan
from archspec.graph.canonical import architecture
from archspec.graph.compare import setting_changes, source_name, stage_changes
from archspec.graph.edit_effects import edit_locations, edits_inside
from archspec.graph.ir import Graph, Node, Path, path_text
from archspec.graph.op import Cost
from archspec.graph.prune import unread_outputs
from archspec.graph.spec import Spec
from archspec.graph.summary import cost_counts, sampling_cost
from archspec.graph.ties import sources_text
from archspec.graph.types import dimensions
from archspec.spec.diagnostics import listing, shown
from archspec.spec.edits import Edit
from archspec.units import rounded

_CONVENTIONS = {
    "params": ("parameters", ""),
    "macs": ("MACs", "JiT's GFLOPs"),
    "attention_macs": ("  in attention", "the QK and AV products"),
    "macs_without_attention": ("  without attention", "PixelU's GFLOPs"),
    "flops": ("2 x MACs", "multiplications and additions"),
    "flops_without_attention": ("  without attention", "PixSGR's GFLOPs"),
}
_REMOVAL_NOTE = (
    "note: a node is also removed once nothing reads it, or once it would do nothing,\n"
    "  such as a `drop_prefix` whose input has no prefix."
)


def table(rows: Sequence[Sequence[str]], align: str, widest: float = math.inf) -> str:
    """Columns two spaces apart. `align` has a < or a > for each. A cell past `widest` juts out."""
    columns = zip(*rows, strict=True)
    widths = [max(len(cell) for cell in column if len(cell) <= widest) for column in columns]
    cells = (zip(row, align, widths, strict=True) for row in rows)
    return "\n".join("  ".join(f"{c:{a}{w}}" for c, a, w in row).rstrip() for row in cells)


def info_text(spec: Spec, depth: int) -> str:
    graph, params = spec.graph, spec.document.params
    settings = [
        [name, shown(value), _choices(params[name].doc, params[name].choices)]
        for name, value in graph.params.items()
    ]
    heading = ["node", "op", "blocks", "output", "parameters", "MACs", "share", "inputs", ""]
    whole, sampling = cost_counts(graph.cost), cost_counts(sampling_cost(spec))
    unsampled = [name for name in graph.outputs if name not in spec.sampled_outputs]
    for_sampling = "sampling" + f", without {listing(unsampled)}" * bool(unsampled)
    totals_heading = ["one image, one pass", "all outputs", "", for_sampling, "note"]
    totals = [
        [label, f"{whole[key]:,}", rounded(whole[key]), f"{sampling[key]:,}", note]
        for key, (label, note) in _CONVENTIONS.items()
    ]
    return "\n\n".join(
        [
            ": ".join(filter(None, [spec.name, spec.document.doc])),
            table([["parameter", "value", ""], *settings], "<<<", widest=24),
            *_edit_table("edit", edit_locations(graph)),
            table([heading, *_rows(graph, graph, [()], depth)], "<<<<>>><<"),
            table([totals_heading, *totals], "<>>><"),
            *_unread_note(graph),
        ]
    )


def _unread_note(graph: Graph) -> list[str]:
    if not (found := list(unread_outputs(graph))):
        return []
    (path, ports), others = found[0], len(found) - 1
    where = path_text(path) + f" and {others} more node{'s' * (others > 1)}" * bool(others)
    note = f"note: nothing reads the outputs {', '.join(ports)} of {where}."
    return [f"{note}\n  The weights that make them are counted, but never train."]


def layout_text(found: dict[str, Any], devices: int) -> str:
    """Of what `estimate` has found."""
    plan = StepPlan(found["accumulation"], found["activation_checkpointing"])
    sharing = f", {found['parallel']}" * (devices > 1)
    return f"{plan}{sharing}{'' if found['fits'] else '; does not fit'}"


def estimate_text(spec: Spec, device: Device, devices: int, found: dict[str, Any]) -> str:
    def row(name: str, images: int, size: int, seconds: float) -> list[str]:
        time = f"{1000 * seconds:,.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"
        return [name, f"{images:,}", f"{size / GIB:,.1f} GiB", time]

    training = spec.train.batch_size, found["train_bytes"], found["step_seconds"]
    sampling = found["sample_batch_size"], found["sample_bytes"], found["sample_pass_seconds"]
    title = f"estimate for {devices} x {device.name} ({device.memory:,.0f} GiB)"
    rows = [
        [title, "images", "peak on each", "time", ""],
        [*row("a training step", *training), layout_text(found, devices)],
        [*row("a sampling pass" + " on one device" * (devices > 1), *sampling), ""],
    ]
    size = math.ceil(spec.train.batch_size / devices / found["accumulation"])
    images = f"{size:,} image{'s' * (size > 1)} of {spec.image.height}x{spec.image.width}"
    verdict = f"Training fits, with {images} at a time on each device."
    if not found["fits"]:
        usable = device.usable_bytes / GIB
        verdict = f"Training does not fit into the {usable:,.1f} GiB that a run plans for."
        verdict += " Try more --devices, or a GPU with more memory."
    return f"{table(rows, '<>>><')}\n\n{verdict}"


def diff_text(before: Spec, after: Spec) -> str:
    settings = [[name, *values] for name, values in setting_changes(before, after).items()]
    nodes = []
    for change in stage_changes(before.graph, after.graph):
        first, *others = change.what.splitlines()
        nodes.append([change.name, first, _signed(change.params), _signed(change.macs)])
        nodes += [["", line, "", ""] for line in others]
    edits = [edit_locations(spec.graph) for spec in (before, after)]
    lost, new_edits = ({e: a[e] for e in a if e not in b} for a, b in (edits, edits[::-1]))
    if not settings and not nodes and architecture(before.graph) == architecture(after.graph):
        return "The models and their recipes are the same."
    old, new = cost_counts(before.graph.cost), cost_counts(after.graph.cost)
    totals = [
        [
            label,
            f"{old[key]:,}",
            f"{new[key]:,}",
            _signed(new[key] - old[key]),
            _ratio(old[key], new[key]),
        ]
        for key, (label, _) in list(_CONVENTIONS.items())[:4]
    ]
    has_removals = any("removed: " in row[1] for row in nodes)
    names = [f"A: {before.name}", f"B: {after.name}"]
    parts = [
        settings and table([["setting", *names], *settings], "<<<"),
        *_edit_table("edit in A alone", lost),
        *_edit_table("edit in B alone", new_edits),
        nodes and table([["node", "from A to B", "parameters", "MACs"], *nodes], "<<>>"),
        has_removals and _REMOVAL_NOTE,
        table([["", *names, "change", ""], *totals], "<>>>>"),
        *_unread_note(after.graph),
    ]
    return "\n\n".join(part for part in parts if part)


def _edit_table(title: str, edits: dict[str, list[str]]) -> list[str]:
    rows = [
        [textwrap.shorten(edit, 80, placeholder=" ...") * (number == 0), path]
        for edit, paths in edits.items()
        for number, path in enumerate(paths)
    ]
    return [table([[title, "acts on"], *rows], "<<")] if rows else []


def _signed(number: int) -> str:
    return f"{number:+,}" if number else ""


def _ratio(old: int, new: int) -> str:
    return f"{new / old - 1:+.1%}" if old and new != old else ""


def _rows(model: Graph, graph: Graph, owners: list[Path], depth: int) -> Iterator[list[str]]:
    """A row for each node, or for each run of iterations with the same shape, cost and edits.

    `graph` is that of the module nodes at `owners`, and a row counts its nodes in all of them.
    """
    edited = edits_inside(model)
    likeness = {
        node: _likeness(model, owners, node, n, edited) for n, node in enumerate(graph.nodes)
    }
    for _, group in groupby(graph.nodes, key=likeness.get):
        first, *others = nodes = list(group)
        name, blocks = path_text(first.path), "" if first.block is None else str(first.block)
        if others:
            name = f"{path_text(first.path[:-1])}[{first.path[-1]}:{int(others[-1].path[-1]) + 1}]"
            blocks = blocks and f"{blocks}-{others[-1].block}"
        uses = {owner + node.path: node for owner in owners for node in nodes}
        cost = sum((model.cost_at(path, node) for path, node in uses.items()), Cost())
        yield [
            name,
            first.callee.name,
            blocks,
            ", ".join(map(str, dimensions(first.edges[0].type))),
            f"{cost.params:,}" if cost.params else "",
            f"{cost.macs:,}" if cost.macs else "",
            f"{cost.macs / model.cost.macs:.1%}" if cost.macs else "",
            ", ".join(map(source_name, first.inputs.values())),
            sources_text(model, uses),
        ]
        if depth and isinstance(first.callee, Graph):
            for inner, *cells in _rows(model, first.callee, list(uses), depth - 1):
                yield [f"  {inner}", *cells]


def _likeness(
    model: Graph, owners: list[Path], node: Node, place: int, edited: dict[Path, set[Edit]]
) -> object:
    if isinstance(index := node.path[-1], str):
        return node
    reused = [model.reused[owner + node.path] for owner in owners]
    edits = {edit for owner in owners for edit in edited.get(owner + node.path, ())}
    return (
        node.path[:-1],
        index - place,
        node.callee.name,
        edits,
        node.cost,
        reused,
        node.edges[0].type,
    )


def _choices(doc: str, choices: object) -> str:
    words = ", ".join(choices) if isinstance(choices, list | dict) else ""
    return ": ".join(filter(None, [doc, words]))
