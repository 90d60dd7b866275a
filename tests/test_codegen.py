import copy
import importlib.util
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import torch
from support import HEADER, ROOT, TINY, example_inputs, interpret, randomised

import archspec
from archspec.codegen.source import generate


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


def test_the_same_bytes_in_any_process():
    script = "import archspec; from archspec.codegen.source import generate as g; "
    script += "print(g(archspec.load('pixelu_b16', depths=[2, 2, 4, 2, 2])).text, end='')"
    texts = {
        subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(texts) == 1


def test_depth_adds_no_lines():
    def lines(depths):
        return len(generate(archspec.load("pixelu_b16", depths=depths)).text.splitlines())

    assert lines([40, 80, 40]) == lines([4, 8, 4])


def test_instances_share_a_class_whose_arguments_are_what_differs(write):
    text = f"""{HEADER}
imports: [lib/blocks]
nodes:
  x: {{op: patchify, patch: 2}}
  a: swiglu
  wide: {{op: linear, width: 40}}
  b: swiglu
  narrow: {{op: linear, width: 12}}
  image: {{op: unpatchify, patch: 2}}
"""
    source = generate(archspec.load(write(text))).text
    assert source.count("class Swiglu") == 1
    assert "hidden = 8 * width // 3\n        self.up = Linear(width, 2 * hidden)" in source
    assert "self.b = Swiglu(width=40)" in source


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
    assert "x = self.widen(self.narrow(x))" in "".join(traceback.format_exception(caught.value))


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
    z, t, y = map(torch.zeros, shapes)
    with pytest.raises(ValueError, match=r"this model takes|must have the shape"):
        archspec.build(name, image_size=16)(z, t, y.long())
