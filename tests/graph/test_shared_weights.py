"""Shared weights, against a plain model whose parameters are tied as PyTorch's users tie them."""

import copy
import io
import json
import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_weights import (
    SECOND,
    SMALL,
    USES,
    build,
    count,
    settings_of,
    tied_by_assignment,
)
from support import MICRO, TINY, example_inputs, randomised

import archspec
from archspec.cli.tables import diff_text
from archspec.codegen.source import generate
from archspec.graph.drawing import draw
from archspec.graph.ir import node_key
from archspec.graph.op import Op
from archspec.graph.passes import layer_options
from archspec.graph.prune import prune
from archspec.graph.stages import stages
from archspec.graph.ties import tied
from archspec.spec.diagnostics import Fault
from archspec_runtime import sample
from archspec_runtime.analysis.features import features
from archspec_runtime.analysis.trace import trace_differences
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.initial_model import new_model
from archspec_runtime.training.optimizer import Optimizer


def outputs_and_gradients(model, keys):
    output = model(*example_inputs(model.spec))
    gradients = torch.autograd.grad(output.tanh().sum(), [model.get_parameter(k) for k in keys])
    assert output.std() > 0.01
    return output, dict(zip(keys, gradients, strict=True))


def assert_like_plain(model, plain):
    """`plain` has a key for each use, and takes the weights of the first."""
    weights = model.state_dict()
    assert not plain.load_state_dict(weights, strict=False).unexpected_keys
    assert count(weights.values()) == count(plain.parameters()) == model.spec.graph.cost.params
    found, expected = (outputs_and_gradients(m, list(weights)) for m in (model, plain))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("selector", USES)
def test_outputs_gradients_and_counts(selector):
    model, plain = build(selector), tied_by_assignment(build(), [USES[selector]])
    assert_like_plain(model, plain)
    assert model.spec.graph.cost.macs == plain.spec.graph.cost.macs
    assert not any(key.startswith(tuple(USES[selector][1:])) for key in model.state_dict())
    assert trace_differences(model.spec) == []


@pytest.mark.slow
@settings(max_examples=20)
@given(st.data())
def test_ties_compose_in_any_order(data):
    spec = archspec.load("pixelu_tiny", **SMALL)
    alike = [
        [p for p, node in spec.graph.walk() if node.callee.name == name and p[0] == "body"]
        for name in ("jit_block", "attention", "swiglu", "rms_norm")
    ]
    drawn = st.one_of(st.lists(st.sampled_from(paths), min_size=2, max_size=4) for paths in alike)
    graph, plain = spec.graph, build()
    for paths in data.draw(st.lists(drawn, min_size=1, max_size=4)):
        graph = tied(graph, paths)
        first, *others = map(node_key, paths)
        for name, _ in list(plain.get_submodule(first).named_parameters(remove_duplicate=False)):
            joined = {plain.get_parameter(f"{use}.{name}") for use in (first, *others)}
            keys = [k for k, p in plain.named_parameters(remove_duplicate=False) if p in joined]
            for layer, _, own in (key.rpartition(".") for key in keys):
                setattr(plain.get_submodule(layer), own, plain.get_parameter(keys[0]))
    model = randomised(archspec.build(replace(spec, graph=graph))).eval()
    assert_like_plain(model, plain)
    assert list(model.state_dict()) == [key for key, _ in plain.named_parameters()]
    assert sum(stage.cost.params for stage in stages(graph)) == count(plain.parameters())


def test_groups_share_and_uses_may_differ_in_what_has_no_weights():
    spec = archspec.load("pixelu_tiny", **MICRO | {"depths": [2, 2, 2], "dropout": 0.1})
    graph = tied(spec.graph, [("body", "middle"), ("body", "down", 0, "stage")])
    model = randomised(archspec.build(replace(spec, graph=graph))).eval()
    plain = tied_by_assignment(archspec.build(spec).eval(), [["body.down.0.stage", "body.middle"]])
    assert_like_plain(model, plain)
    assert "tie(self.body.down[0].stage, self.body.middle)\n" in generate(model.spec).text


def test_weights_that_do_not_correspond_are_refused():
    graph = archspec.load("pixelu_tiny", **SMALL).graph
    block, up = ("body", "middle", 0), ("body", "up", 0, "stage", 0)
    with pytest.raises(Fault, match=r"`body.up\[0\].stage\[0\]` cannot share.*no counterpart"):
        tied(graph, [up, block])
    with pytest.raises(Fault, match=r"`body.middle\[0\].attn.qkv`.*weight 16x16.*weight 48x16"):
        tied(graph, [(*block, "attn", "qkv"), (*block, "attn", "out")])
    assert tied(graph, [block, block, ("embed", "patches")]) is graph


def test_as_many_parameters_in_another_shape_are_refused(write):
    text = """
        extends: jit_tiny
        nodes:
          wide: {op: linear, in: cond, width: 2 * $in.width, bias: false}
          back: {op: linear, width: $cond.width, bias: false}
        outputs: {side: back}
    """
    with pytest.raises(Fault, match="`back` cannot share the weights of `wide`"):
        tied(archspec.load(write(text)).graph, [("wide",), ("back",)])


@pytest.mark.parametrize("name", TINY)
def test_the_shapes_that_ops_declare_are_those_of_their_layers(name):
    spec = archspec.load(name)
    with torch.device("meta"):
        model = archspec.build(spec)
    declared = {
        node_key(path): shapes
        for path, node in spec.graph.walk()
        if isinstance(node.callee, Op) and (shapes := node.callee.weight_shapes(**node.input_types))
    }
    assert declared and declared == {
        key: {name: param.shape for name, param in model.get_submodule(key).named_parameters()}
        for key in declared
    }


def test_pruning_the_first_use_moves_no_key(write):
    text = """
        extends: [lib/base, lib/tiny]
        nodes:
          cells: {op: patchify, in: z, patch: 4}
          side:  {op: linear, width: $in.width}
          main:  {op: linear, in: cells, width: $in.width, repeat: 2}
          image: {op: unpatchify, patch: 4}
        outputs: {side: side, prediction: image}
    """
    spec = archspec.load(write(text))
    graph = tied(spec.graph, [("side",), ("main", 0), ("main", 1)])
    sampled = prune(graph, ["prediction"])
    assert sampled.ties == {("main", 0): ("side",), ("main", 1): ("side",)}
    assert sampled.cost.params == graph.cost.params == 48 * 49
    assert prune(graph, ["side"]).ties == {}
    # No loss reads `side`, and its weights are trained all the same.
    assert list(Optimizer(new_model(replace(spec, graph=graph)), spec).params) == [
        "side.weight",
        "side.bias",
    ]


def test_a_first_use_that_is_built_after_a_later_one_still_has_the_keys(write):
    text = "extends: jit_tiny\nnodes: {extra: {op: rms_norm, before_block: 1}}"
    spec = archspec.load(write(text), **MICRO | {"depths": [2]})
    spec = replace(spec, graph=tied(spec.graph, [("extra",), ("body", 1, "norm1")]))
    model, other = randomised(new_model(spec)), new_model(spec)
    weights = model.state_dict()
    assert "extra.weight" in weights
    assert Optimizer(model, spec).params.keys() == weights.keys()
    other.load_state_dict(weights, assign=True)
    assert other.body[1].norm1.weight is other.extra.weight
    assert torch.equal(other.extra.weight, model.extra.weight)


def on_meta(model):
    with torch.device("meta"):
        return archspec.build(model.spec)


def loaded_into(other, model, **options):
    other.load_state_dict(model.state_dict(), **options)
    return other


def pickled(model):
    model = copy.deepcopy(model)
    del model.spec
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "remade",
    [
        copy.deepcopy,
        pickled,
        lambda model: copy.deepcopy(model).double().float(),
        lambda model: loaded_into(on_meta(model), model, assign=True),
        lambda model: loaded_into(on_meta(model).to_empty(device="cpu"), model),
    ],
    ids=["deepcopy", "pickle", "to", "assign", "to_empty"],
)
def test_ties_survive(remade):
    model = build("body.middle")
    other = remade(model)
    first, second = (block.attn.qkv.weight for block in other.body.middle)
    assert first is second and first is not model.body.middle[0].attn.qkv.weight
    assert count(other.parameters()) == model.spec.graph.cost.params
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_weights_of_another_sharing_do_not_load_silently():
    model, plain = build("body.middle"), build()
    with pytest.raises(RuntimeError, match=f"Unexpected key.*{SECOND}"):
        model.load_state_dict(plain.state_dict())
    with pytest.raises(RuntimeError, match=f"Missing key.*{SECOND}"):
        plain.load_state_dict(model.state_dict())
    assert torch.equal(model.body.middle[1].mod.weight, plain.body.middle[0].mod.weight)


def test_marks_recomputation_sampling_and_features():
    model = build("body.middle", "attn")
    plain = tied_by_assignment(build(), [USES["attn"], USES["body.middle"]])
    graph, eager = model.spec.graph, Execution(torch.device("cpu"), "fp32", compiled=False)
    assert any(
        key.startswith(SECOND) and name == "input_zeros" for key, name, _ in layer_options(graph)
    )
    assert_like_plain(eager.prepare(copy.deepcopy(model), graph, recompute=True), plain)
    z, t, y = example_inputs(model.spec)
    found, expected = (
        (
            sample(m, [1, 2], z, steps=2, precision="fp32"),
            features(m, ["body.middle[1]"], z, t, {LABEL: y}),
        )
        for m in (model, plain)
    )
    torch.testing.assert_close(found, expected)
    assert count(eager.for_inference(model, graph).parameters()) == graph.cost.params


@pytest.mark.slow
def test_compiled_blocks():
    """With ties between blocks, and inside each."""
    spec = archspec.load("jit_tiny", **MICRO | {"depths": [2], "context_tokens": 0})
    graph = tied(spec.graph, [("body", 0, "norm1"), ("body", 0, "norm2")])
    graph = tied(graph, [("body", 0), ("body", 1)])
    model = randomised(archspec.build(replace(spec, graph=graph)))
    Execution(torch.device("cpu"), "fp32", compiled=True).prepare(model, graph, recompute=True)
    groups = [["body.0.norm1", "body.0.norm2"], ["body.0", "body.1"]]
    plain = tied_by_assignment(archspec.build(spec), groups)
    assert_like_plain(model, plain)


def test_info_diff_and_draw_add_up_and_name_the_first_use(cli):
    model, plain = build("body.middle"), build()
    block, total = count(plain.body.middle[1].parameters()), count(model.parameters())
    found = json.loads(cli("info", "pixelu_tiny", *settings_of("body.middle"), "--json")[1])
    nodes = {node["path"]: node for node in found["nodes"]}
    assert found["params"] == total == sum(n["params"] for n in nodes.values() if n["primitive"])
    assert [nodes[f"body.middle[{i}]"]["params"] for i in (0, 1)] == [block, 0]
    assert nodes["body.middle[1].attn"]["shares"] == ["body.middle[0].attn"]
    text = cli("info", "pixelu_tiny", *settings_of("body.middle"))[1]
    assert re.search(
        r"^body.middle\[1\] .*%  body.middle\[0\], cond +weights of body.middle\[0\]$", text, re.M
    )
    text = diff_text(plain.spec, model.spec)
    assert re.search(rf"^body.middle .*its own -> of body.middle\[0\] +-{block:,}$", text, re.M)
    assert b"weights of body.middle[0]" in draw(model.spec.graph, None, "dot")
    assert b"weights of body.middle[0].attn" in draw(model.spec.graph, "body.middle[1]", "dot")
