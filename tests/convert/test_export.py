import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from small_runs import run
from support import ROOT, TINY, example_conditions, example_inputs, randomised
lazy from diffusers import DiffusionPipeline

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


@pytest.mark.slow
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
    module, inputs = imported("e.py"), example_inputs(model.spec)
    assert torch.equal(module.load()(*inputs), model(*inputs))
    y, z, given = example_conditions(model.spec)
    expected = sample(model, y, z, given, steps=4, precision="fp32")
    torch.testing.assert_close(module.sample(module.load(), y, z, inputs=given, steps=4), expected)
    assert model.class_names == module.CLASS_NAMES


def test_a_module_may_be_named_like_a_helper_that_the_file_holds(cli, write):
    text = "extends: jit_tiny\nparams: {norm: rope}\nmodules: {rope: {nodes: {a: rms_norm}}}"
    model = saved(write(text))
    cli("export", "m.safetensors", "--out=e.py")
    inputs = example_inputs(model.spec)
    assert torch.equal(imported("e.py").load()(*inputs), model(*inputs))


@pytest.mark.slow
def test_the_python_file_runs_without_archspec_even_with_a_plugin():
    examples = ROOT / "docs" / "examples"
    script = f"""
import sys; sys.path += [{str(examples)!r}, {str(ROOT / "tests")!r}]
import torch, archspec, archspec_runtime, my_plugin, pathlib, support
from archspec_runtime.convert.export import export_model
model = support.randomised(archspec.build({str(examples / "mixer.yaml")!r}))
noise = torch.randn(2, 3, 32, 32)
export_model(model, pathlib.Path("exported.py"))
torch.save(noise, "noise.pt")
torch.save(archspec_runtime.sample(model, [1, 2], noise, steps=3, precision="fp32"), "expected.pt")
"""
    for text in (script, WITH_TORCH_ALONE):
        subprocess.run([sys.executable, "-c", text], check=True)
    torch.testing.assert_close(torch.load("found.pt"), torch.load("expected.pt"))


@pytest.fixture
def exported(cli, monkeypatch, tmp_path):
    """Gives a model, and the pipeline that diffusers loads from its folder."""
    cache = str(tmp_path / "hf")
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", cache)

    def exported(name, folder="folder", **changes):
        model = saved(name, image_size=16, **changes)
        assert cli("export", "m.safetensors", "--out", folder)[0] == 0
        return model, loaded(folder)

    return exported


def loaded(folder):
    return DiffusionPipeline.from_pretrained(folder, trust_remote_code=True)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def drawn(pipeline, labels=(3, 7), **options):
    return pipeline(labels, 4, output_type="pt", **{"generator": seeded()} | options).images


def test_diffusers_loads_the_folder(exported):
    model, pipeline = exported("pixsgr_tiny")
    noise = torch.randn(2, 3, 16, 16, generator=seeded())
    expected = to_pixels(sample(model, [3, 7], noise, steps=4, cfg=1.5, precision="fp32"))
    found = pipeline([3, "7"], 4, 1.5, seeded()).images
    assert np.abs(np.stack(found).astype(int) - expected).max() <= 1


def test_pipelines_are_independent_and_can_be_saved_again(exported):
    _, first = exported("jit_tiny", "first")
    expected = drawn(first)
    _, second = exported("jit_tiny", "second", train={"predict": "v"}, sample={"cfg": 5})
    assert torch.equal(drawn(first), expected) and not torch.equal(drawn(second), expected)
    shutil.rmtree("first")
    first.save_pretrained("copy")
    assert torch.equal(drawn(loaded("copy")), expected)
    first.denoiser.net.head.out.bias.data += 1
    first.save_pretrained("copy")
    assert torch.equal(drawn(loaded("copy")), drawn(first))


def test_the_pipeline_keeps_diffusers_conventions(exported):
    _, pipeline = exported("jit_tiny")
    each = drawn(pipeline, generator=[seeded(1), seeded(2)])
    torch.testing.assert_close(each[1:], drawn(pipeline, 7, generator=seeded(2)), atol=1e-4, rtol=0)
    assert torch.equal(drawn(pipeline, guidance_scale=0), drawn(pipeline, guidance_scale=1))
    assert torch.equal(drawn(pipeline, num_images_per_prompt=2), drawn(pipeline, (3, 3, 7, 7)))
    for mistake in (
        {"num_images_per_prompt": 0},
        {"generator": [seeded(), seeded(), seeded()]},
        {"num_inference_steps": 0},
        {"output_type": "latent"},
        {"guidance_scale": -1},
        {"solver": "huen"},
        {"class_labels": [11]},
        {"class_labels": [1.5]},
        {"class_labels": []},
        {"noise": torch.zeros(1, 3, 16, 16)},
    ):
        with pytest.raises(ValueError):
            pipeline(**{"class_labels": [1, 2]} | mistake)


def test_exported_weights_that_end_in_zeros_are_refused(cli, exported):
    exported("jit_tiny"), cli("export", "m.safetensors", "--out=e.py")
    for path in (Path("e.weights.safetensors"), *Path("folder").rglob("*.safetensors")):
        path.write_bytes(path.read_bytes()[:-99] + bytes(99))
    for load in (imported("e.py").load, lambda: loaded("folder")):
        with pytest.raises(ValueError, match="is damaged"):
            load()


def test_an_export_asks_which_of_two_classes_with_one_name(cli):
    model = archspec.build("jit_tiny", classes=2)
    model.class_names = "crane", "crane"
    save_model(model, "m.safetensors"), cli("export", "m.safetensors", "--out=e.py")
    with pytest.raises(ValueError, match=r"labels \[0, 1\]"):
        imported("e.py").sample(model, ["crane"])


@pytest.mark.parametrize("name", TINY)
def test_exports_are_in_the_syntax_of_older_pythons(cli, name):
    saved(name)
    cli("export", "m.safetensors", "--out=e.py"), cli("export", "m.safetensors", "--out=folder")
    paths = list(Path().rglob("*.py"))
    assert len(paths) == 3
    rules = "--isolated", "--target-version=py310", "--select=F821"  # with syntax, names used early
    subprocess.run([sys.executable, "-m", "ruff", "check", *rules, *paths], check=True)
