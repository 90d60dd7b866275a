import ast
import copy
import importlib.util
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest
import support
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from support import HEADER, MICRO, ROOT, TINY, example_inputs, interpret, randomised

import archspec
from archspec.codegen.source import define, generate
from archspec.graph.ir import Graph
from archspec.spec.loader import SHIPPED, specs_in
from archspec_runtime.analysis.features import layer_of


@pytest.mark.slow
def test_the_committed_files_are_current(cli):
    status, _, err = cli("compile", "--check", "--out", ROOT / "generated")
    assert status == 0, err


def test_a_compiled_file_is_the_model_that_build_gives(cli):
    assert cli("compile", "pixelu_tiny")[1] == "generated/pixelu_tiny.py\n"
    found = importlib.util.spec_from_file_location("compiled", "generated/pixelu_tiny.py")
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    built, compiled = randomised(archspec.build("pixelu_tiny")), module.PixeluTiny()
    compiled.load_state_dict(built.state_dict())
    inputs = example_inputs(built.spec)
    assert torch.equal(compiled(*inputs), built(*inputs))


def test_compile_checks_for_stale_files_and_spares_other_ones(cli, write):
    write("extends: jit_tiny", "specs/mine.yaml")
    assert "missing" in cli("compile", "--check")[2]
    assert cli("compile")[0] == cli("compile", "--check")[0] == 0
    write("extends: pixelu_tiny", "specs/mine.yaml")
    assert cli("compile", "--check")[::2] == (
        1,
        "generated/mine.py is stale\n  hint: run `archspec compile`\n",
    )
    write("# my own work", "generated/mine.py")
    assert "was not generated" in cli("compile")[2]
    assert Path("generated/mine.py").read_text() == "# my own work"


@pytest.mark.slow
def test_the_same_bytes_in_any_process():
    script = "import archspec; from archspec.codegen.source import generate as g; "
    script += "print(g(archspec.load('pixelu_b16', depths=[2, 2, 4, 2, 2])).text, end='')"
    texts = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(texts) == 1


def test_depth_adds_no_lines():
    def lines(depths):
        return len(generate(archspec.load("pixelu_b16", depths=depths)).text.splitlines())

    assert lines([40, 80, 40]) == lines([4, 8, 4])


def classes_of(spec):
    """The generated classes by name."""
    return vars(sys.modules[define(generate(spec)).__module__])


def assert_runs_as_its_graph(spec):
    """In training mode, so that the random draws must agree too."""
    model, inputs = randomised(archspec.build(spec)), example_inputs(spec)
    torch.manual_seed(0)
    found = model(*inputs, outputs=list(spec.graph.outputs))
    with mock.patch.object(support, "_layer", torch.random.fork_rng([])(support._layer)):
        torch.manual_seed(0)
        torch.testing.assert_close(found, interpret(spec.graph, model, inputs), rtol=0, atol=0)
    return generate(spec).text


@pytest.mark.parametrize("path", specs_in(SHIPPED), ids=lambda path: path.stem)
def test_a_shipped_model_has_one_class_for_each_module_and_no_idle_layer(path):
    spec = archspec.load(path)
    source = generate(spec).text
    modules = {node.callee.name for _, node in spec.graph.walk() if isinstance(node.callee, Graph)}
    tree = ast.parse(source, feature_version=(3, 10))
    assert sum(isinstance(node, ast.ClassDef) for node in tree.body) == len(modules) + 1
    assert "Dropout(0.0)" not in source and "Identity" not in source


def test_sizes_are_arguments_and_keep_their_expressions():
    spec = archspec.load("jit_b16")
    source = generate(spec).text
    assert 'self.mod = Linear(cond_width, 6 * width, init="zero")' in source
    assert "hidden = 8 * width // 3\n        self.up = Linear(width, 2 * hidden)" in source
    assert "self.attn = Attention(width, heads, grid, prefix=prefix)" in source


def test_a_class_builds_other_sizes_than_its_model_has():
    other = randomised(archspec.build("jit_tiny", width=40, heads=5, image_size=16, patch=4))
    block = classes_of(archspec.load("jit_b16"))["JitBlock"](40, 40, heads=5, grid=(4, 4))
    block.load_state_dict(other.body[0].state_dict())
    x, cond = torch.randn(2, 16, 40), torch.randn(2, 40)
    assert torch.equal(block(x, cond), other.body[0](x, cond))


def test_nodes_and_inputs_that_only_some_instances_have():
    source = assert_runs_as_its_graph(archspec.load("ddpm_unet_tiny", dropout=0.1))
    assert "cond: Tensor, skip: Tensor | None = None) -> Tensor:" in source
    assert "if in_width + skip_width != width:\n            self.short = Linear(" in source
    assert "if self.attn is not None:\n            x = self.attn(x)" in source


def test_dropout_is_a_layer_only_where_it_acts():
    spec = archspec.load("jit_tiny", depths=[3], dropout=0.25, dropped=[1])
    assert_runs_as_its_graph(spec)
    layers = archspec.build(spec).named_modules()
    rates = {key: layer.p for key, layer in layers if isinstance(layer, torch.nn.Dropout)}
    assert rates == {"body.1.attn.drop": 0.25, "body.1.ffn.drop": 0.25}


def test_the_features_of_an_idle_node_are_those_that_it_reads():
    model = archspec.build("jit_tiny")
    assert layer_of(model, "body[0].attn.drop")[0] is model.body[0].attn.out


def test_the_manuals_excerpt_is_generated():
    excerpt = (ROOT / "docs" / "commands.md").read_text().split("```py\n")[1].split("```")[0]
    assert excerpt in generate(archspec.load("pixelu_h16")).text


DROP_PATH = {"after": {"op": "drop_path", "p": "0.2 * $block"}}
EDITS = [
    ({"blocks[2::3].attn": {"window": 2}}, "if window:\n            self.mix = AttendWindows("),
    ({"blocks[2:].ffn": "geglu"}, "self.ffn = Geglu(width) if use_geglu else Swiglu(width)"),
    ({"blocks[:2].res2": {"when": False}}, "self.ffn = Swiglu(width) if has_ffn else None"),
    ({"blocks[1].attn": {"kv_heads": 1}}, "// heads if kv_heads else 3 * width"),
    ({"blocks[1].ffn": {"hidden": 20}}, "self.ffn = Swiglu(width, hidden)"),
    ({"blocks[1].ffn.up": {"bias": False}}, "Linear(width, 2 * hidden, bias=up_bias)"),
    ({"blocks[1].norm2": {"in": "x"}}, "self.norm2(x) if self.rewires_norm2 else self.norm2(h)"),
    ({"attn": DROP_PATH, "ffn": DROP_PATH}, "if self.ffn_after is not None:"),
    ({"attn": {"before": {"op": "linear", "width": "$in.width"}}}, "before = Linear(width, width)"),
    ({"body[2]": {"when": False}}, "for block in self.body[3:]:"),
    ({"body[0]": {"op": "rms_norm", "in": "_"}}, "for block in self.body[1:]:"),
    ({"body[2]": {"after": "rms_norm"}}, "x = self.body_2_after(x)\n        for block in"),
]


@pytest.mark.parametrize(("edit", "expected"), EDITS, ids=[str(edit) for edit, _ in EDITS])
def test_an_edit_adds_no_second_class(edit, expected):
    source = assert_runs_as_its_graph(archspec.load("jit_tiny", depths=[5], edit=edit))
    assert expected in source
    assert source.count("class JitBlock") == source.count("class Attention") == 1


PARTS = st.sampled_from(["norm1", "mod1", "attn", "res1", "norm2", "ffn", "res2", "gate", "down"])
CHANGES = st.sampled_from([
    {"when": False}, {"op": "silu", "in": "_"}, {"op": "layer_norm", "in": "x"},
    {"op": "add", "in": ["_", "x"]}, {"op": "scale", "in": "_", "by": "$block - 2"},
    {"before": "rms_norm"}, {"after": "swiglu"}, {"after": {"op": "multiply", "in": ["_", "_"]}},
    {"after": {"op": "dropout", "p": "0.1 * $block"}}, {"before": {"op": "rms_norm", "repeat": 2}},
])  # fmt: skip
SMALL = archspec.load("pixelu_tiny", **MICRO | {"depths": [2, 1, 2]})


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from(["0", "2", "1:", "::2", ":4"]), PARTS, CHANGES),
        min_size=1,
        max_size=3,
    )
)
def test_blocks_that_differ_in_drawn_ways_run_as_their_graphs(drawn):
    edits = [{f"blocks[{blocks}].{part}": changes} for blocks, part, changes in drawn]
    try:
        spec = archspec.load(SMALL, edit=edits)
    except archspec.SpecError:
        reject()
    assert_runs_as_its_graph(spec)


def with_modules(write, modules, nodes):
    """A spec that runs these nodes on a 4x4 grid of width 12."""
    lines = ["x: {op: patchify, patch: 2}", *nodes, "image: {op: unpatchify, patch: 2}"]
    text = f"{HEADER}imports: [lib/blocks]\nmodules:\n"
    text += "".join(f"  {line}\n" for line in modules) + "nodes:\n"
    return archspec.load(write(text + "".join(f"  {line}\n" for line in lines)))


def test_a_module_that_does_nothing_is_left_out_unless_it_is_a_block(write):
    modules = ["idle: {nodes: {drop: {op: dropout, p: 0}}}"]
    nodes = ["once: idle", "stage: {op: idle, repeat: 2}", "group: {nodes: {inner: idle}}"]
    spec = with_modules(write, modules, nodes)
    assert_runs_as_its_graph(spec)
    keys = [key for key, _ in archspec.build(spec).named_modules()]
    assert keys == ["", "x", "stage", "stage.0", "stage.1", "image"]


def test_an_iteration_without_layers_keeps_its_place(write):
    nodes = ["steps: {op: dropout, p: 0.5 * ($i % 2), repeat: 5}"]
    spec = with_modules(write, ["unused: {nodes: {a: silu}}"], nodes)
    assert_runs_as_its_graph(spec)
    assert [name for name, _ in archspec.build(spec).steps.named_children()] == ["1", "3"]


def test_an_expression_that_fails_in_one_instance_is_not_emitted(write):
    module = "m: {nodes: {a: {op: linear, width: 2 * $x.width if $x.width < 20 else 12}}}"
    source = assert_runs_as_its_graph(with_modules(write, [module], ["a: m", "b: m"]))
    assert "self.a = Linear(width, a_width)" in source and "M(width=24, a_width=12)" in source


def test_instances_may_differ_in_ops_constants_and_options(write):
    module = "m: {params: {f: module, by: float}, nodes: {a: {op: $f}, b: {op: scale, by: $by}}}"
    choices = ["silu", "rms_norm", "layer_norm", "{op: layer_norm, affine: false}", "swiglu"]
    choices += ["{op: swiglu, activation: gelu}", "{op: swiglu, hidden: 5}"]
    nodes = [f"n{i}: {{op: m, f: {f}, by: {i - 1.5}}}" for i, f in enumerate(choices)]
    source = assert_runs_as_its_graph(with_modules(write, [module], nodes))
    assert source.count("class M(") == source.count("class Swiglu(") == source.count("class ") - 2
    assert "glu(x, self.activation)" in source and "self.by * x" in source


def test_repeats_of_different_lengths_get_a_class_each(write):
    module = "m: {params: {n: int}, nodes: {a: {op: linear, width: $x.width, repeat: $n}}}"
    spec = with_modules(write, [module], ["a: {op: m, n: 2}", "b: {op: m, n: 3}"])
    assert "self.b = M2(width=12)" in assert_runs_as_its_graph(spec)


@pytest.mark.parametrize("name", ["tie", "partial", "range"])
def test_a_module_may_share_a_name_with_something_in_the_constructor(write, name):
    params = "params: {a: int, rate: float}"
    inner = "up: {op: linear, width: $a}, drop: {op: dropout, p: $rate}"
    module = f"{name}: {{{params}, nodes: {{{inner}, down: {{op: linear, width: $x.width}}}}}}"
    spec = with_modules(write, [module], [f"body: {{op: {name}, a: 5, rate: $i / 4, repeat: 2}}"])
    model = archspec.build(spec, edit={"body": {"shared": True}})
    assert " = partial(" in generate(model.spec).text
    assert model.body[0].up.weight is model.body[1].up.weight


def test_two_modules_may_each_take_the_other(write):
    modules = [f"{m}: {{params: {{f: module}}, nodes: {{a: {{op: $f}}}}}}" for m in "pq"]
    nodes = ["a: {op: p, f: {op: q, f: rms_norm}}", "b: {op: q, f: {op: p, f: layer_norm}}"]
    assert "class P2(" in assert_runs_as_its_graph(with_modules(write, modules, nodes))


@pytest.mark.parametrize(
    "name", ["x", "h", "block", "outputs", "results", "nn", "F", "Linear", "zip", "select"]
)
def test_a_node_may_share_a_name_with_something_in_the_source(write, name):
    text = f"""{HEADER}
modules:
  {name}: {{inputs: [{name}], nodes: {{a: {{op: linear, width: 12}}, b: silu}}}}
nodes:
  {name}: {{op: label_table, in: y, width: 12}}
  first: {{op: patchify, in: z, patch: 2}}
  body: {{op: {name}, repeat: 2}}
  sum: {{op: add, in: [_, {name}]}}
  image: {{op: unpatchify, patch: 2}}
"""
    model = randomised(archspec.build(write(text)))
    inputs = example_inputs(model.spec)
    found = model(*inputs, outputs=["prediction"])
    torch.testing.assert_close(found, interpret(model.spec.graph, model, inputs))


def test_tracebacks_show_generated_lines():
    model = archspec.build("jit_tiny")
    z, t, y = example_inputs(model.spec)
    with pytest.raises(RuntimeError) as caught:
        model(z.double(), t, y)
    assert "x = self.narrow(x)" in "".join(traceback.format_exception(caught.value))


def test_a_model_can_be_copied_and_pickled():
    model = randomised(archspec.build("jit_tiny"))
    inputs = example_inputs(model.spec)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(*inputs), model(*inputs))


def test_initialisation():
    torch.manual_seed(0)
    weights = archspec.build("jit_tiny", context_tokens=32).state_dict()
    for key in ("label.weight", "time.fc1.weight", "time.fc2.weight", "context.offsets"):
        assert weights[key].std().item() == pytest.approx(0.02, rel=0.1)
    assert weights["body.0.attn.qkv.weight"].abs().max().item() == pytest.approx(
        (6 / 384) ** 0.5, rel=0.01
    )
    zeros = [key for key in weights if key.endswith("bias") or ".mod." in key or "head.out" in key]
    assert not any(weights[key].any() for key in zeros)


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3, 8, 32), (2,), (2,)],
        [(3, 16, 16), (3,), (3,)],
        [(2, 3, 16, 16), (2, 1), (2,)],
        [(1, 3, 16, 16), (1,), (2,)],
    ],
)
def test_inputs_of_another_shape_are_an_error(name, shapes):
    model, (z, t, y) = archspec.build(name, image_size=16), map(torch.zeros, shapes)
    with pytest.raises(ValueError, match=r"this model takes|must have the shape"):
        model(z, t, y.long(), *example_inputs(model.spec, len(z))[3:])
