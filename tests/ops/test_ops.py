"""Primitives, as a spec uses them, against plain PyTorch."""

import itertools
import runpy

import pytest
import torch
import torch.nn.functional as F
from small_runs import RECIPE, column, state
from strategies import load_data
from support import MICRO, example_inputs, randomised

import archspec
from archspec.graph.canonical import architecture
from archspec.nn import DropPath
from archspec_runtime import save_model, train
from archspec_runtime.analysis.trace import trace_differences
from archspec_runtime.system.execution import Execution

COMMON = {
    "code": {"op": "sinusoid", "in": "t", "width": 8},
    "vector": {"op": "linear", "width": 12},
    "pixels": {"op": "patchify", "in": "z", "patch": 1},
    "x": {"op": "linear", "width": 12},
}


def spec_of(**nodes):
    """With `nodes` after `x`, a 4x6 grid of width 12. Every node is an output."""
    return load_data(
        {
            "inputs": {"z": {"type": "image", "size": [4, 6], "channels": 3}, "t": "time"},
            "nodes": COMMON | nodes,
            "outputs": {"prediction": "z", **{name: name for name in COMMON | nodes}},
        }
    )


def computed(**nodes):
    """Each node's value and each weight, by name, once the costs are seen to be the traced ones."""
    spec = spec_of(**nodes)
    assert trace_differences(spec) == []
    model = randomised(archspec.build(spec))
    return model(*example_inputs(spec, 3), outputs=[*spec.graph.outputs]) | model.state_dict()


@pytest.mark.parametrize(
    ("node", "plain"),
    [
        ({"op": "sigmoid"}, lambda x: 1 / (1 + (-x).exp())),
        ({"op": "tanh"}, lambda x: x.sinh() / x.cosh()),
        ({"op": "exp"}, lambda x: x.sinh() + x.cosh()),
        ({"op": "rms_norm", "affine": False}, lambda x: F.rms_norm(x, [12], eps=1e-6)),
        ({"op": "normalize"}, lambda x: x / x.norm(dim=-1, keepdim=True)),
    ],
    ids=["sigmoid", "tanh", "exp", "rms_norm", "normalize"],
)
@pytest.mark.parametrize("source", ["x", "vector"])
def test_ops_on_one_input(node, plain, source):
    found = computed(out=node | {"in": source})
    torch.testing.assert_close(found["out"], plain(found[source]))
    assert "out.weight" not in found


@pytest.mark.parametrize(("groups", "columns"), [(3, 1), (1, 4), (2, 3)])
def test_unit_length_by_group_and_column(groups, columns):
    found, run = (
        computed(out={"op": "normalize", "groups": groups, "columns": columns}),
        12 // groups,
    )
    for start, column_ in itertools.product(range(0, 12, run), range(columns)):
        x, out = (
            found[name][..., start + column_ : start + run : columns] for name in ("x", "out")
        )
        torch.testing.assert_close(out, x / x.norm(dim=-1, keepdim=True))


@pytest.mark.parametrize("width", [1, 12])
def test_a_parameter_joins_tokens_and_vectors(width):
    found = computed(
        p={"op": "parameter", "width": width, "init": 0.5},
        sum={"op": "add", "in": ["p", "x"]},
        product={"op": "multiply", "in": ["vector", "p"]},
        both={"op": "concat", "in": ["vector", "p"]},
    )
    weight = found["p.weight"]
    torch.testing.assert_close(found["sum"], found["x"] + weight)
    torch.testing.assert_close(found["product"], found["vector"] * weight)
    torch.testing.assert_close(found["both"][:, 12:], weight.expand(3, width))


def test_a_layer_scale_starts_as_stated_and_keeps_bf16(write):
    text = "extends: jit_tiny\nparams: {norm: {op: layer_scale, init: 0.25}}\n"
    layer, x = archspec.build(write(text)).head.norm, torch.randn(2, 64, 96).bfloat16()
    assert [p.tolist() for p in layer.parameters()] == [[0.25] * 96]
    torch.testing.assert_close(layer(x), x / 4, rtol=0, atol=0)


@pytest.mark.parametrize("width", [1, 12])
@pytest.mark.parametrize("source", ["x", "vector"])
def test_lerp(source, width):
    found = computed(
        y={"op": "tanh"},
        weight={"op": "linear", "in": source, "width": width},
        out={"op": "lerp", "in": ["x", "y", "weight"]},
    )
    weight = found["weight"].view(3, -1, width)
    torch.testing.assert_close(found["out"], torch.lerp(found["x"], found["y"], weight))


@pytest.mark.parametrize(
    ("left", "right", "equation"),
    [
        ("vector", "vector", "bi,bio->bo"),
        ("x", "vector", "bni,bio->bno"),
        ("x", "x", "bni,bnio->bno"),
        ("prefixed", "prefixed", "bni,bnio->bno"),
    ],
)
def test_a_product_with_a_computed_matrix(left, right, equation):
    found = computed(
        prefixed={"op": "add_prefix", "tokens": 2},
        matrix={"op": "linear", "in": right, "width": 60},
        out={"op": "matmul", "in": [left, "matrix"]},
    )
    matrix = found["matrix"].unflatten(-1, (12, 5))
    torch.testing.assert_close(found["out"], torch.einsum(equation, found[left], matrix))


def test_the_tokens_of_a_cell_share_its_matrix():
    found = computed(
        coarse={"op": "max_pool"},
        matrix={"op": "linear", "width": 60},
        out={"op": "matmul", "in": ["x", "matrix"]},
    )
    for image, row, col in itertools.product(range(3), range(4), range(6)):
        matrix = found["matrix"][image, row // 2 * 3 + col // 2].view(12, 5)
        at = image, row * 6 + col
        torch.testing.assert_close(found["out"][at], found["x"][at] @ matrix)


def test_registers_are_learned_tokens_in_front():
    found = computed(out={"op": "add_prefix", "tokens": 4})
    registers = found["out.offsets"].expand(3, 4, 12)
    torch.testing.assert_close(found["out"], torch.cat([registers, found["x"]], dim=1))


@pytest.mark.parametrize("kv_heads", [0, 2, 1])
@pytest.mark.parametrize(
    ("pattern", "reach"),
    [({}, 24), ({"window": 2}, 4), ({"window": 2, "shifted": True}, 4), ({"neighbourhood": 3}, 9)],
    ids=["dense", "windows", "shifted", "neighbourhood"],
)
def test_the_cost_of_attention_beside_a_prefix(pattern, reach, kv_heads):
    spec = spec_of(
        prefixed={"op": "add_prefix", "tokens": 5},
        qkv={"op": "linear", "width": 4 * (4 + 2 * (kv_heads or 4))},
        mix={"op": "attend", "heads": 4, "kv_heads": kv_heads, "rope": "axial", **pattern},
    )
    assert spec.graph.cost.attention_macs == 2 * 16 * (24 * (5 + reach) + 5 * 29)
    assert trace_differences(spec) == []


def test_fewer_key_and_value_heads_narrow_the_projection():
    def graph(**fields):
        return archspec.load("jit_b16", attention={"op": "attention", **fields}).graph

    assert graph().cost.params - graph(kv_heads=4).cost.params == 12 * 769 * 2 * 8 * 64
    assert architecture(graph(kv_heads=12)) == architecture(graph())


@pytest.mark.parametrize("shape", [(4000, 3, 5), (4000, 5)])
def test_a_path_is_dropped_for_whole_images_and_only_in_training(shape):
    torch.manual_seed(0)
    layer, x = DropPath(0.25), torch.rand(shape) + 1
    out = layer(x)
    is_kept = out.flatten(1).any(1)
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.03)
    torch.testing.assert_close(out[is_kept], x[is_kept] / 0.75)
    assert torch.equal(layer.eval()(x), x)


def test_dropping_no_path_changes_no_identity():
    plain, idle, active = (
        architecture(spec_of(out=node).graph)
        for node in ("identity", {"op": "drop_path", "p": 0}, {"op": "drop_path", "p": 0.1})
    )
    assert plain == idle != active


@pytest.mark.slow
def test_dropped_paths_are_the_same_after_resuming():
    def run(out, steps, p=0.5):
        changes = MICRO | {"norm": {"op": "drop_path", "p": p}}
        recipe = RECIPE | {"steps": steps}
        train("pixelu_tiny", out, "cpu", **changes, train=recipe, sample={"steps": 1})

    run("whole", 6), run("parts", 3), run("parts", 6), run("never", 6, p=0)
    torch.testing.assert_close(state("parts"), state("whole"), rtol=0, atol=0)
    assert column("parts") == column("whole") != column("never")


TOGETHER = """
extends: pixelu_tiny
params:
  context_tokens: 2
  block_op: mixed_block
  norm: {op: rms_norm, affine: false}
nodes:
  embed:
    in: z
    nodes:
      tokens:    {op: jit_embed, patch: $patch, bottleneck: 0, width: $width}
      registers: {op: add_prefix, tokens: 3}
modules:
  mixed_block:
    inputs: [x, cond]
    nodes:
      tiles:  {op: attention, heads: 2, kv_heads: 1, window: 2, shifted: true}
      near:   {op: attention, heads: 2, neighbourhood: 3}
      scaled: layer_scale
      path:   {op: drop_path, p: 0.5}
      matrix: {op: linear, in: cond, width: $x.width ** 2}
      unit:   {op: normalize, columns: $x.width}
      turned: {op: matmul, in: [path, unit]}
      y:      tanh
      logit:  {op: parameter, init: 0}
      gate:   sigmoid
      out:    {op: lerp, in: [x, y, gate]}
"""


@pytest.fixture
def together(write):
    """A model that has them all, with registers from the start and in-context tokens later."""
    sizes = {key: MICRO[key] for key in ("patch", "width", "depths")} | {"image_size": 16}
    return randomised(archspec.build(write(TOGETHER), **sizes)).eval()


def test_together_they_cost_what_is_traced_and_export(together, cli):
    assert [block.outputs["x"].prefix for block in together.spec.graph.blocks] == [3, 5, 5]
    assert trace_differences(together.spec) == []
    save_model(together, "m.safetensors")
    assert cli("export", "m.safetensors", "--out=e.py")[0] == 0
    inputs = example_inputs(together.spec)
    assert torch.equal(runpy.run_path("e.py")["load"]()(*inputs), together(*inputs))


def test_recomputing_drops_the_same_paths(together):
    def gradients():
        torch.manual_seed(0)
        loss = together(*example_inputs(together.spec, 8)).square().mean()
        return torch.autograd.grad(loss, [*together.embed.parameters()])

    together.train()
    expected = gradients()
    Execution(torch.device("cpu"), "fp32", False).prepare(together, together.spec.graph, True)
    torch.testing.assert_close(gradients(), expected)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_together_they_keep_a_trunk_in_bf16(together, compiled):
    if compiled:  # each further kind of block takes half a minute
        first_alone = {"blocks[1:]": {"when": False}}
        together = randomised(archspec.build(together.spec, edit=first_alone)).eval()
    inputs, execution = (
        example_inputs(together.spec),
        Execution(torch.device("cpu"), "bf16", compiled),
    )
    expected, dtypes = together(*inputs), set()
    execution.prepare(together, together.spec.graph)
    for block in together.spec.graph.blocks:
        together.get_submodule(block.key).register_forward_hook(lambda *a: dtypes.add(a[2].dtype))
    with execution.autocast():
        found = together(*inputs).float()
    found.square().mean().backward()
    assert dtypes == {torch.bfloat16}
    assert (found - expected).norm() < 0.03 * expected.norm()
    assert all(p.grad.any() for key, p in together.named_parameters() if key.startswith("body."))


def test_fourier_features_keep_their_angles_under_autocast():
    spec = spec_of(out={"op": "fourier", "in": "code", "width": 6})
    model = archspec.build(spec)
    with torch.autocast("cpu", torch.bfloat16):
        found = model(*example_inputs(spec), outputs=["code", "out"])
    angles = 2 * torch.pi * found["code"] @ model.state_dict()["out.weight"].T
    torch.testing.assert_close(found["out"], torch.cat([angles.cos(), angles.sin()], dim=-1))
    assert not list(model.out.parameters())


STREAMS = {"both": {"op": "add_prefix", "tokens": 3}, "sequence": {"op": "keep_prefix"}}


def test_streams_part_and_join_again():
    found = computed(
        **STREAMS,
        grid={"op": "drop_prefix", "in": "both"},
        again={"op": "copy_prefix", "in": ["grid", "sequence"]},
    )
    assert torch.equal(found["sequence"], found["both.offsets"].expand(3, 3, 12))
    assert torch.equal(found["again"], found["both"])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"op": "conv", "width": 4}, "works on a grid, but gets a sequence of 3 tokens"),
        ({"op": "drop_prefix"}, "has no grid to keep"),
        ({"op": "keep_prefix", "in": "x"}, "has no prefix to keep"),
        ({"op": "attend", "heads": 1, "window": 2}, "a window needs a grid"),
        ({"op": "attend", "heads": 1, "neighbourhood": 1}, "a neighbourhood needs a grid"),
        ({"op": "attend", "heads": 1, "rope": "per_head"}, "a multiple of 8"),
        ({"op": "attend", "heads": 1, "rope": "per_head", "rope_span": 2}, "own coordinates"),
        ({"op": "matmul", "in": ["both", "sequence"]}, "cannot multiply"),
        ({"op": "matmul", "in": ["sequence", "both"]}, "cannot multiply"),
        ({"op": "add", "in": ["both", "sequence"]}, "cannot join"),
        ({"op": "fourier", "in": "t", "width": 3}, "between cos and sin"),
    ],
)
def test_what_does_not_suit_its_input_is_an_error_at_its_node(node, message):
    with pytest.raises(archspec.SpecError, match=message) as caught:
        spec_of(**STREAMS, out=node)
    assert {problem.node for problem in caught.value.problems} == {"out"}
