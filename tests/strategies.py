"""Hypothesis strategies for specs, as plain data that `load_data` checks."""

import copy
from contextlib import suppress
from functools import cache
from typing import Literal, get_args, get_origin

from hypothesis import assume
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML

from archspec.api import changed as with_settings
from archspec.api import load_stored, overrides_of
from archspec.graph.op import OPS, ports
from archspec.graph.types import Image, Label, Scalar, Time, Tokens, Vector
from archspec.spec.diagnostics import Fault
from archspec.spec.source import write_yaml

WIDTHS = st.sampled_from([4, 8, 12, 24])
NUMBERS = [0, 0.25, 1, 2, 3, 4, 8, 12]
OURS = sorted(name for name, op in OPS.items() if op.__module__.startswith("archspec."))


@cache
def field_values(op, name):
    """Small values that a field takes, found from its annotation alone."""
    annotation = op.model_fields[name].rebuild_annotation()
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    adapter, values = TypeAdapter(annotation), []
    for value in (
        [False, True] if annotation is bool else [*NUMBERS, ["a", "b"], ["x", "h", "block"]]
    ):
        with suppress(ValidationError):
            adapter.validate_python(value)
            values.append(value)
    return values


def fields_of(op):
    """Each field that has a default mostly keeps it, or few draws would fit together."""
    values = {name: st.sampled_from(field_values(op, name)) for name in op.model_fields}
    optional = [name for name, field in op.model_fields.items() if not field.is_required()]
    chosen = st.lists(st.sampled_from(optional), max_size=3) if optional else st.just([])
    return chosen.flatmap(
        lambda names: st.fixed_dictionaries(
            {name: value for name, value in values.items() if name in names or name not in optional}
        )
    )


def load_data(data):
    return load_stored(write_yaml(data), "drawn.yaml")


def _outputs(op, types):
    """The op's outputs for these inputs, or None if it does not take them."""
    try:
        outputs = op.outputs(types)
    except Fault:
        return None
    is_small = all(getattr(kind, "cells", 0) <= 256 for kind in outputs.values())
    return outputs if is_small and not list(op.check(**types)) else None


@st.composite
def _primitive(draw, name, edges):
    """A node that reads some of `edges`, with the types of its outputs; or None."""
    if name in ("parameter", "zeros"):  # weights that fed only these would not train
        edges = {ref: kind for ref, kind in edges.items() if ref in ("x", "z", "t", "y")}
    for _ in range(8):
        fields = draw(fields_of(OPS[name]))
        op, wanted = OPS[name](**fields), [p for p in ports(OPS[name]) if not p.optional]
        wanted += [p for p in ports(OPS[name]) if p.optional and draw(st.booleans())]
        fitting = [[r for r, kind in edges.items() if isinstance(kind, p.accepts)] for p in wanted]
        if not all(fitting):
            continue
        reads = {
            p.name: draw(st.sampled_from(refs[::-1]))
            for p, refs in zip(wanted, fitting, strict=True)
        }
        if outputs := _outputs(op, {port: edges[ref] for port, ref in reads.items()}):
            return {"op": name, "in": reads, **fields}, outputs
    return None


@st.composite
def _nodes(draw, edges, count, stem):
    """Up to `count` nodes. Adds a reference to each of their outputs to `edges`."""
    nodes = {}
    for index in range(count):
        if drawn := draw(_primitive(draw(st.sampled_from(OURS)), edges)):
            name = f"{stem}{index}"
            nodes[name], outputs = drawn
            edges |= {f"{name}.{port}": kind for port, kind in outputs.items() if kind}
    return nodes


@st.composite
def _block(draw, x):
    """A module that keeps the type `x`, with a drawn inside."""
    edges = {"x": x, "cond": Vector(8), "other": x}
    nodes = {"other": {"op": "add", "in": ["x", "skip"], "when": "$skip.present"}}
    nodes |= draw(_nodes(edges, draw(st.integers(1, 5)), "m"))
    alike = [
        r
        for r, k in edges.items()
        if isinstance(k, Tokens) and (k.grid, k.prefix) == (x.grid, x.prefix)
    ]
    # What differs between iterations and between instances must all reach the constructors.
    by_use = {
        "drop": {"op": "dropout", "p": "$rate * ($i + 1) / 4"},
        "path": {"op": "drop_path", "p": "$rate * $i / 4"},
        "norm": {"op": "rms_norm", "eps": "$rate + $i"},
    }
    nodes["steps"] = {
        "in": draw(st.sampled_from(alike[::-1])),
        "repeat": draw(st.integers(0, 3)),
        "nodes": by_use,
    }
    nodes["back"] = {"op": "linear", "width": "$x.width"}
    nodes["out"] = {"op": "add", "in": ["back", "other"]}
    return {"params": {"rate": "float"}, "inputs": ["x", "cond", "skip?"], "nodes": nodes}


@st.composite
def graphs(draw):
    """A valid spec of drawn primitives, modules, repeats, groups, skips, taps and side outputs."""
    image = Image(
        draw(st.sampled_from([1, 3, 4])), *draw(st.sampled_from([(4, 4), (8, 4), (4, 12)]))
    )
    classes, width = draw(st.sampled_from([0, 1, 5])), draw(WIDTHS)
    trunk = Tokens(image.height // 2, image.width // 2, width)
    nodes = {
        "code": {"op": "sinusoid", "in": "t", "width": 8},
        "cond": {"op": "linear", "width": 8},
        "token": {"op": "label_table", "in": "y", "width": width},
        "patches": {"op": "patchify", "in": "z", "patch": 2},
        "embed": {"op": "linear", "width": width},
    }
    edges = {
        "z": image,
        "t": Time(),
        "y": Label(classes),
        "cond": Vector(8),
        "token": Vector(width),
    }
    edges["embed"], modules, repeats = trunk, {}, {}
    for stage in range(draw(st.integers(1, 3))):
        nodes |= draw(_nodes(edges, draw(st.integers(0, 5)), f"s{stage}n"))
        start = draw(st.sampled_from([r for r, k in edges.items() if isinstance(k, Tokens)][::-1]))
        name, kind, count = f"stage{stage}", edges[start], draw(st.integers(0, 4))
        modules[f"block{stage}"] = draw(_block(kind))
        skips = [
            pattern.format(other)
            for other, other_kind in repeats.items()
            if other_kind == kind
            for pattern in ("{}[-1 - $i]?", "{}[$i + 1]?", "{}.after[$i]?", "{}[2 * $i]?", "{}")
        ]
        skip = draw(st.lists(st.sampled_from([*skips, start]), max_size=1))
        node = {"op": f"block{stage}", "in": ["_", "cond", *skip], "repeat": count}
        node["rate"] = draw(st.sampled_from([0.5, "1 / ($i + 2)"]))
        if draw(st.booleans()):
            nodes[name] = {
                "in": start,
                "repeat": {"level": 2},
                "nodes": {"inner": node, "act": "silu"},
            }
            edges |= {f"{name}[0].inner": kind, name: kind}
        else:
            nodes[name], repeats[name] = {**node, "in": [start, *node["in"][1:]]}, kind
            edges |= {f"{name}[{i}]": kind for i in range(count)} | {name: kind}
    alike = [r for r, kind in edges.items() if isinstance(kind, Tokens) and kind.grid == trunk.grid]
    nodes["grid"] = {"op": "drop_prefix", "in": alike[-1]}
    nodes["out"] = {"op": "linear", "width": 4 * image.channels}
    nodes["image"] = {"op": "unpatchify", "patch": 2}
    # Most of what was drawn feeds a side output, or it would be pruned untested.
    sides = [r for r, kind in edges.items() if not isinstance(kind, Time | Label)]
    sides = draw(st.lists(st.sampled_from(sides[::-1]), max_size=6, unique=True))
    return {
        "inputs": {
            "z": {"type": "image", "size": [image.height, image.width], "channels": image.channels},
            "t": "time",
            "y": {"type": "label", "classes": classes},
        },
        "modules": modules,
        "nodes": nodes,
        "outputs": {"prediction": "image", **{f"side{i}": ref for i, ref in enumerate(sides)}},
    }


EVERY_EDGE = """
inputs:
  z: {type: image, size: [4, 8], channels: 3}
  t: time
  y: {type: label, classes: 3}
  span: scalar
  text: {type: text, tokens: 3, width: 24, encoder: none}
nodes:
  words: {op: text_sequence, in: text}
  vector: {op: sinusoid, in: t, width: 12}
  coarse: {op: patchify, in: z, patch: 2}
  prefixed: {op: add_prefix, in: [coarse, vector], tokens: 2}
  qkv: {op: linear, in: coarse, width: 24}
  mix: {op: attend, heads: 2}
  keys: {op: child_keys, in: mix.scores, all: 1, one: 2}
  pixels: {op: patchify, in: z, patch: 1}
  fine: {op: linear, width: 24}
  registers: {op: add_prefix, tokens: 3}
  scalar: {op: parameter, in: z, init: 0.5}
  image: {op: unpatchify, in: coarse, patch: 2}
outputs:
  {prediction: image, a: vector, b: coarse, c: prefixed, d: mix.scores, e: keys, f: fine,
   g: registers, h: scalar, i: qkv, j: words}
"""


@st.composite
def uses_of(draw, name):
    """A spec with one drawn use of an op, on any of the kinds of edge that there are."""
    data = YAML(typ="safe").load(EVERY_EDGE)
    graph = load_data(data).graph
    edges = graph.inputs | {data["outputs"][key]: e.type for key, e in graph.outputs.items()}
    drawn = draw(_primitive(name, edges))
    assume(drawn)
    data["nodes"]["used"], outputs = drawn
    results = {f"used_{port}": f"used.{port}" for port, kind in outputs.items() if kind}
    if any(isinstance(kind, Scalar | Label) for kind in outputs.values()):
        results = {}
    return data | {"outputs": {"prediction": "image", **results}}


@st.composite
def tiny_variants(draw, name):
    """A family's tiny spec with drawn values for the parameters that they all have."""
    size = draw(st.sampled_from([16, [16, 32]]))
    params = {"channels": st.sampled_from([1, 3, 4]), "classes": st.sampled_from([0, 1, 1001])}
    params["dropout"] = st.sampled_from([0, 0.1])
    if name == "pixsgr_tiny":
        params["fine_attention"] = st.sampled_from(["sparse", "window", "neighbourhood", "dense"])
        params["head_type"] = st.sampled_from(["conv", "linear"])
        params["all_share"] = st.sampled_from([0, 0.5, 1])
        params["depths"] = st.sampled_from([[1, 2, 2], [0, 2, 2], [1, 2, 0]])
    return variant(name, image_size=size, **draw(st.fixed_dictionaries(params)))


@st.composite
def family_members(draw):
    """A checked JiT or PixelU with drawn parameters."""
    levels = draw(st.integers(0, 2))
    depths = draw(st.lists(st.integers(1, 3), min_size=2 * levels + 1, max_size=2 * levels + 1))
    patch, heads = draw(st.sampled_from([1, 2, 3])), draw(st.integers(1, 3))
    params = {
        "image_size": [patch * 2**levels * draw(st.integers(1, 2)) * 2 for _ in range(2)],
        "channels": draw(st.sampled_from([1, 3, 4])),
        "classes": draw(st.sampled_from([0, 1, 10, 1001])),
        "patch": patch,
        "heads": heads,
        "width": heads * draw(st.sampled_from([4, 8])),
        "depths": depths,
        "bottleneck": draw(st.integers(1, 6)),
        "dropout": draw(st.sampled_from([0, 0.1])),
        "context_tokens": draw(st.integers(0, 3)),
        "context_start": draw(st.integers(0, sum(depths) - 1)),
        "repa_depth": draw(st.integers(0, sum(depths))),
        "repa_width": 5,
        "repa_projector": draw(st.sampled_from(["conv", "linear", "conv", "linear", "mlp"])),
    }
    if draw(st.integers(0, 3)) == 3:
        return variant("jit_tiny", **params)
    skip = draw(st.sampled_from(["concat_linear", "none", "add", "add_linear"]))
    downsample = draw(st.sampled_from(["unshuffle", "none", "max_pool", "conv"]))
    return variant("pixelu_tiny", **params, skip=skip, downsample=downsample)


def variant(name, **params):
    """Parameters are drawn each on its own, so some have no effect, which `load` would refuse."""
    return with_settings(name, overrides_of(params))


def places(data, path=()):
    """The path of every value in nested data."""
    items = (
        data.items() if isinstance(data, dict) else enumerate(data) if type(data) is list else ()
    )
    for key, value in items:
        yield (*path, key)
        yield from places(value, (*path, key))


def changed(data, path, *, value=None, key=None, delete=False):
    data = holder = copy.deepcopy(data)
    for step in path[:-1]:
        holder = holder[step]
    if delete:
        del holder[path[-1]]
    elif key is not None and isinstance(holder, dict):
        holder[key] = holder.pop(path[-1])
    else:
        holder[path[-1]] = value
    return data


WORDS = ["x", "_", "z", "cond", "linear", "jit_block", "in", "op", "nodes", "repeat", "when", "int"]
WORDS += ["$x", "$x.width", "$i", "$in", "$_", "$block", "$depths", "$width / 0", "$depths[9]", "$"]
WORDS += ["body", "blocks.after[1]", "body.down[0]?", "a.b[", "context", "before_block", "outputs"]
JUNK = st.recursive(
    st.sampled_from([*WORDS, None, True, -1, 0, 1, 3, 7, 0.5, 10**30, float("inf"), ""])
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=4,
)
