"""The compiler against independent oracles: an interpreter, the real module, and fvcore."""

import ast
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from strategies import (
    JUNK,
    OURS,
    WORDS,
    changed,
    family_members,
    graphs,
    load_data,
    places,
    tiny_variants,
    uses_of,
)
from support import TINY, example_inputs, fuzzed, in_long_run, interpret, randomised

import archspec
from archspec.api import load_stored
from archspec.codegen.source import generate
from archspec.graph.op import Cost
from archspec.graph.stored import stored_text
from archspec.graph.types import Keys
from archspec.ops.linear import Linear
from archspec_runtime.analysis.trace import trace_differences

EXACT = {"rtol": 0, "atol": 0, "equal_nan": True}  # a drawn graph may square until it overflows
PIXELU = YAML(typ="safe").load(
    stored_text(archspec.load("pixelu_tiny", repa_depth=2, context_tokens=2))
)
PIXELU_SOURCE = generate(load_data(PIXELU))


def assert_sound(spec):
    model = randomised(archspec.build(spec)).eval()
    inputs = example_inputs(spec)
    outputs = model(*inputs, outputs=list(spec.graph.outputs))
    torch.testing.assert_close(outputs, interpret(spec.graph, model, inputs), **EXACT)
    for name in outputs:  # each alone too, as other sections of `forward` then run
        torch.testing.assert_close(model(*inputs, outputs=[name])[name], outputs[name], **EXACT)
    assert sum(p.numel() for p in model.parameters()) == spec.graph.cost.params
    assert trace_differences(spec) == []
    if trained := [out for out in outputs.values() if out.requires_grad]:
        sum(out.square().sum() for out in trained).backward()
    missed = [key for key, param in model.named_parameters() if param.grad is None]
    # No gradient flows through a choice of keys, so a drawn graph's scores may get none.
    assert missed == [] or any(isinstance(n.outputs.get("x"), Keys) for n in spec.graph.nodes)
    assert generate(load_stored(stored_text(spec), "again")) == generate(spec)
    return model


@pytest.mark.parametrize("examples", [5, *in_long_run([30])])
@pytest.mark.parametrize("name", OURS)
def test_each_op(name, examples):
    @settings(max_examples=examples)
    @given(uses_of(name))
    def check(use):
        assert_sound(load_data(use))

    check()


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
@settings(max_examples=4)
@given(data=st.data())
def test_each_family(name, data):
    assert_sound(data.draw(tiny_variants(name)))


@pytest.mark.slow
@fuzzed(150)
@given(graphs())
def test_drawn_graphs(data):
    assert_sound(load_data(data))


@pytest.mark.slow
@fuzzed(30)
@given(family_members())
def test_drawn_family_members(spec):
    model = assert_sound(spec)
    assert [key for key, param in model.named_parameters() if not param.grad.any()] == []


def test_tracing_notices_a_wrong_cost(monkeypatch):
    monkeypatch.setattr(Linear, "cost", lambda self, x: Cost(1, 1))
    differences = trace_differences(archspec.load("jit_tiny"))
    assert "time.fc1: MACs 1 by the graph, but 24576 in the model" in differences


@pytest.mark.slow
@fuzzed(400)
@given(st.just(PIXELU) | graphs(), st.data())
def test_a_mutated_spec_is_valid_or_gives_located_messages(data, draws):
    path = draws.draw(st.sampled_from(list(places(data))))
    change = st.one_of(
        st.fixed_dictionaries({"value": JUNK}),
        st.fixed_dictionaries({"key": st.sampled_from(WORDS)}),
        st.just({"delete": True}),
    )
    try:
        spec = load_data(changed(data, path, **draws.draw(change)))
    except archspec.SpecError as error:
        assert error.problems
        assert all(re.match(r"drawn\.yaml:\d+:\d+: \S", str(problem)) for problem in error.problems)
    else:
        ast.parse(generate(spec).text)


@pytest.mark.slow
@fuzzed(60)
@given(graphs(), st.data())
def test_a_broken_node_is_reported_at_its_line(data, draws):
    name = draws.draw(
        st.sampled_from([name for name, node in data["nodes"].items() if "op" in node])
    )
    field, value = draws.draw(
        st.sampled_from([("op", "wrong"), ("in", "wrong"), ("wrong", 1), ("when", "$wrong")])
    )
    data["nodes"][name] = {**data["nodes"][name], field: value}
    if data["nodes"][name].get("repeat") == 0:
        data["nodes"][name]["repeat"] = 1
    with pytest.raises(archspec.SpecError) as caught:
        load_data(data)
    [problem] = caught.value.problems
    assert "wrong" in problem.message and problem.node.partition("[")[0] == name


HOSTILE = st.builds(
    "{}{}PWNED(){}".format,
    st.sampled_from(
        ["", '"', "'", '"""', "\n", "\r", "\\", ")", "#", "{{", "{x}", "$width + ", "x."]
    ),
    st.sampled_from(["", ";", "\n", "__import__('os').", "\x0c", "\u2028"]),
    st.sampled_from(["", '"', "'", '"""', "\n", "#", "}}"]),
)


@pytest.mark.slow
@fuzzed(300)
@given(
    st.sampled_from(list(places(PIXELU))) | st.sampled_from([("name",), ("doc",)]),
    HOSTILE,
    st.booleans(),
)
def test_no_text_becomes_code(path, text, as_key):
    try:
        spec = load_data(changed(PIXELU, path, value=text, key=text if as_key else None))
    except archspec.SpecError:
        return
    source = generate(spec)
    # The spec's name becomes the class's, letters and digits only. Nothing else may differ.
    plain = PIXELU_SOURCE
    assert source.class_name.isalnum()
    assert (
        source.text.replace(f"class {source.class_name}(", f"class {plain.class_name}(")
        == plain.text
    )
