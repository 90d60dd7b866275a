import importlib.util
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from small_runs import run
from support import ROOT, TINY, example_inputs, randomised

import archspec
from archspec_runtime import load_model, sample, save_model
from archspec_runtime.sampling.shards import to_pixels

# Only torch and the standard library can be imported by this.
WITH_TORCH_ALONE = """
import sys
for name in ("archspec", "archspec_runtime", "safetensors", "numpy", "my_plugin"):
    sys.modules[name] = None
import torch, exported
torch.save(exported.sample(exported.load(), [1, 2], torch.load("noise.pt"), steps=3), "found.pt")
"""


def saved(spec, **changes):
    model = randomised(archspec.build(spec, **changes)).eval()
    model.class_names = ('"""\nraise SystemExit', *map(str, range(1, model.spec.classes)))
    save_model(model, "m.safetensors")
    return model


def imported(path):
    found = importlib.util.spec_from_file_location("exported", path)
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def test_a_model_file_stands_alone_and_takes_new_defaults(cli):
    run(ema=[0.9999, 0.5])
    assert cli("export", "run", "--out=m.safetensors", "--ema=0.5", "--set=sample.cfg=1.5")[0] == 0
    expected = load_model("run", 0.5).state_dict()
    shutil.rmtree("run")
    torch.testing.assert_close(load_model("m.safetensors").state_dict(), expected, rtol=0, atol=0)
    assert load_model("m.safetensors").spec.sample.cfg == 1.5
    assert "--force" in cli("export", "m.safetensors", "--out=m.safetensors")[2]


@pytest.mark.parametrize("name", TINY)
def test_the_python_file_gives_our_outputs(cli, name):
    model = saved(name, image_size=16)
    assert cli("export", "m.safetensors", "--out=e.py")[:2] == (0, "e.py\ne.weights.safetensors\n")
    module, (z, t, y) = imported("e.py"), example_inputs(model.spec)
    assert torch.equal(module.load()(z, t, y), model(z, t, y))
    expected = sample(model, y, z, steps=4, precision="fp32")
    torch.testing.assert_close(module.sample(module.load(), y, z, steps=4), expected)
    assert model.class_names == module.CLASS_NAMES


def test_a_module_may_be_named_like_a_helper_that_the_file_holds(cli, write):
    text = "extends: jit_tiny\nparams: {norm: rope}\nmodules: {rope: {nodes: {a: rms_norm}}}"
    model = saved(write(text))
    cli("export", "m.safetensors", "--out=e.py")
    inputs = example_inputs(model.spec)
    assert torch.equal(imported("e.py").load()(*inputs), model(*inputs))


def test_the_python_file_runs_without_archspec_even_with_a_plugin():
    examples = ROOT / "docs" / "examples"
    script = f"""
import sys; sys.path += [{str(examples)!r}, {str(ROOT / "tests")!r}]
import torch, archspec, archspec_runtime, my_plugin, pathlib, support
from archspec_runtime.interop.export import export_model
model = support.randomised(archspec.build({str(examples / "mixer.yaml")!r}))
noise = torch.randn(2, 3, 32, 32)
export_model(model, pathlib.Path("exported.py"))
torch.save(noise, "noise.pt")
torch.save(archspec_runtime.sample(model, [1, 2], noise, steps=3, precision="fp32"), "expected.pt")
"""
    for text in (script, WITH_TORCH_ALONE):
        subprocess.run([sys.executable, "-c", text], check=True)
    torch.testing.assert_close(torch.load("found.pt"), torch.load("expected.pt"))


def test_diffusers_loads_the_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(tmp_path / "hf")
    )
    model = saved("pixsgr_tiny", image_size=16)
    assert cli("export", "m.safetensors", "--out=folder")[0] == 0
    pipeline = DiffusionPipeline.from_pretrained("folder", trust_remote_code=True)
    noise = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    expected = to_pixels(sample(model, [3, 7], noise, steps=4, cfg=1.5, precision="fp32"))
    found = pipeline([3, "7"], 4, 1.5, torch.Generator().manual_seed(0)).images
    assert np.abs(np.stack(found).astype(int) - expected).max() <= 1
