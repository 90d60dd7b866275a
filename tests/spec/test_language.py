import pytest
import torch
from support import HEADER, TINY, example_inputs, interpret, randomised

import archspec
from archspec.api import load_stored
from archspec.codegen.source import generate
from archspec.graph.canonical import architecture
from archspec.graph.ir import path_text
from archspec.graph.stored import stored_text
from archspec.spec.expressions import evaluate
from archspec.spec.loader import SHIPPED, specs_in
from archspec.spec.values import RESERVED_NAMES


def sources(spec, path):
    """Where each input of the node at `path` comes from."""
    [node] = [node for node in spec.graph.nodes if path_text(node.path) == path]
    return {port: path_text(edge.source) or edge.port for port, edge in node.inputs.items()}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 * (8 * $width // 3)", 4096),
        ("$width / 4", 192),
        ("$width / 5", 153.6),
        ("sum($depths[:2]) + $depths[-1]", 12),
        ("0.1 if 3 in range(len($depths), 9) and not $width < 5 else 0", 0.1),
        ("log2($width / 3)", 8),
        ("[min($depths), max($width, 1000)]", (2, 1000)),
        ("$skip != 'none'", True),
        ("1 < len($depths) <= 2", False),
        ("plain word", "plain word"),
    ],
)
def test_expressions(text, value):
    found = evaluate(text, {"width": 768, "depths": (6, 4, 2), "skip": "add"}.get)
    assert (found, type(found)) == (value, type(value))


def test_numbers_as_people_write_them(write):
    spec = archspec.load(
        write('extends: jit_b16\nparams: {width: "384"}\ntrain: {lr: 2e-4, steps: 1e5}')
    )
    assert (spec.graph.params["width"], spec.train.lr, spec.train.steps) == (384, 0.0002, 100_000)
    assert spec.train.epochs is None, "steps replace the inherited epochs"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows(tmp_path, encoding):
    text = "# größe 大小\r\nextends: jit_b16\r\nparams:\r\n  width: &w 384\r\n  bottleneck: *w\r\n"
    (tmp_path / "my spéc.yml").write_bytes(text.encode(encoding))
    assert (
        archspec.load("my spéc").graph.cost
        == archspec.load("jit_b16", width=384, bottleneck=384).graph.cost
    )


def test_a_path_is_never_an_expression(write):
    assert archspec.load(write("extends: jit_b16\ntrain: {data: /$x/a}")).train.data == "/$x/a"


def test_skips_go_last_in_first_out_as_far_as_both_stages_go():
    spec = archspec.load("pixelu_b16", depths=[6, 4, 2])
    assert [sources(spec, f"body.up[0].stage[{i}]")["skip"] for i in range(2)] == [
        "body.down[0].stage[5]",
        "body.down[0].stage[4]",
    ]
    spec = archspec.load("pixelu_b16", depths=[2, 4, 3])
    assert [sources(spec, f"body.up[0].stage[{i}]").get("skip") for i in range(3)] == [
        "body.down[0].stage[1]",
        "body.down[0].stage[0]",
        None,
    ]


def test_taps_and_splices_find_their_block_in_any_stage():
    spec = archspec.load("pixelu_b16", repa_depth=10, context_start=2)
    assert sources(spec, "context")["x"] == "body.down[0].stage[1]"
    assert sources(spec, "body.down[0].stage[2]")["x"] == "context"
    assert sources(spec, "tap") == {"x": "body.up[0].stage[1]"}


def test_dropout_covers_the_middle_half_of_all_blocks():
    graph = archspec.load("pixelu_h16").graph
    assert [b.block for b in graph.blocks if b.callee.params["dropout"]] == list(range(9, 27))


def test_moving_a_tap_or_changing_dropout_changes_no_key():
    def keys(**changes):
        with torch.device("meta"):
            return set(archspec.build("pixelu_b16", **changes).state_dict())

    assert keys() == keys(repa_depth=11, dropout=0.3, context_start=1)
    assert "body.down.0.stage.3.attn.qkv.weight" in keys()


def test_extending_replaces_nodes_and_modules_by_name(write):
    text = """
        extends: jit_tiny
        modules:
          swiglu:
            params: {dropout: 0.0}
            nodes: {only: {op: linear, width: $x.width}}
        nodes:
          cond: {op: silu, in: both}
          both: {op: multiply, in: [time, label]}
    """
    model = archspec.build(write(text))
    assert sources(model.spec, "cond") == {"x": "both"}
    assert [name for name, _ in model.body[0].ffn.named_children()] == ["only"]


def test_a_choice_also_takes_the_users_own_module(write):
    text = """
        extends: pixelu_tiny
        params: {skip: product}
        modules:
          product: {inputs: [x, skip], nodes: {out: {op: multiply, in: [x, skip]}}}
    """
    assert "return x * skip" in generate(archspec.load(write(text))).text


def test_inputs_named_like_outputs_are_carried(write):
    text = f"""{HEADER}
modules:
  leapfrog:
    inputs: [x, v]
    nodes:
      pull: {{op: linear, in: x, width: $x.width}}
      v2: {{op: add, in: [v, pull]}}
      x2: {{op: add, in: [x, v2]}}
    outputs: {{x: x2, v: v2}}
nodes:
  x: {{op: patchify, patch: 2}}
  body: {{op: leapfrog, in: [x, x], repeat: 3}}
  both: {{op: add, in: [body.v, "body.after[1]"]}}
  image: {{op: unpatchify, patch: 2}}
"""
    model = randomised(archspec.build(write(text)))
    assert sources(model.spec, "body[2]") == {"x": "body[1]", "v": "body[1]"}
    inputs = example_inputs(model.spec)
    assert torch.equal(model(*inputs), interpret(model.spec.graph, model, inputs)["prediction"])


def test_side_outputs_run_only_when_asked_for():
    model = archspec.build("pixelu_tiny", repa_depth=3, repa_width=8)
    calls = []
    model.repa.register_forward_hook(lambda *_: calls.append(1))
    inputs = example_inputs(model.spec)
    assert model(*inputs).shape == (2, 3, 32, 32) and not calls
    both = model(*inputs, outputs=["prediction", "repa"])
    assert both["repa"].shape == (2, 16, 8) and calls == [1]
    with pytest.raises(ValueError, match="no output 'rep'"):
        model(*inputs, outputs=["rep"])


def test_a_model_without_classes_needs_no_labels():
    model = randomised(archspec.build("jit_tiny", classes=0))
    z, t, y = example_inputs(model.spec)
    assert torch.equal(model(z, t), model(z, t, y))


@pytest.mark.slow
@pytest.mark.parametrize("path", specs_in(SHIPPED), ids=lambda path: path.stem)
def test_a_stored_spec_stands_alone(path):
    spec = archspec.load(path, train={"lr": 0.5})
    text = stored_text(spec)
    again = load_stored(text, "stored")
    assert architecture(again.graph) == architecture(spec.graph)
    assert (again.train, again.sample) == (spec.train, spec.sample)
    assert generate(again) == generate(spec)
    assert stored_text(again) == text


def test_a_stored_spec_spells_out_defaults_and_opens_no_file():
    assert "norm1: {op: rms_norm, in: x, affine: true, eps: 1e-06}" in stored_text(
        archspec.load("pixeldit_tiny")
    )
    with pytest.raises(archspec.SpecError, match="cannot extend"):
        load_stored("extends: jit_b16", "stored")


def test_no_node_can_shadow_an_attribute_of_a_module(encoder):
    """Also one that `transformers` adds to every module, once it has made a model."""
    assert {name for name in dir(torch.nn.Module()) if name[0] != "_"} <= RESERVED_NAMES


def test_a_module_parameter_may_carry_fields_which_a_node_adds_to(write):
    text = """
        extends: jit_tiny
        params:
          context_tokens: 0
          attention: {op: attention, window: $patch, qk_norm: none}
          block_op: {op: jit_block, heads: $heads}
        nodes:
          body:
            op: $block_op
            in: [embed, cond]
            repeat: 2
            attention: {op: $attention, shifted: $i == 1}
    """
    graph = archspec.load(write(text)).graph
    ops = [node.callee for path, node in graph.walk() if path[-1] == "mix"]
    assert [(op.window, op.qk_norm, op.shifted) for op in ops] == [
        (4, "none", False),
        (4, "none", True),
    ]


@pytest.mark.parametrize("name", TINY)
def test_dropout_acts_or_is_an_error_at_any_depth(name):
    stages, acted = len(archspec.load(name).graph.params["depths"]), 0
    for depths in {
        tuple(min(n, most) for n in (1, 2, 3, 2, 1)[start:][:stages])
        for most in (1, 3)
        for start in range(6 - stages)
    }:
        try:
            model = archspec.build(
                name,
                depths=depths,
                dropout=0.5,
                **{"fine_attention": "dense", "context_tokens": 0} if "sgr" in name else {},
            )
        except archspec.SpecError as error:
            assert "dropout" in str(error)
        else:
            acted += 1
            assert any(getattr(layer, "p", 0) == 0.5 for layer in model.modules()), depths
    assert acted


@pytest.mark.parametrize("dropped", [[], [4], [-1], [1, 9]])
def test_dropout_in_no_block_is_an_error(dropped):
    with pytest.raises(archspec.SpecError, match="`dropped`"):
        archspec.load("jit_tiny", dropout=0.5, dropped=dropped)
