"""A tiny JiT checkpoint, against what the official code computes from it in float32."""

import argparse

import numpy as np
import pytest
import torch
from support import GOLDEN, RunsCode, save_old

import archspec
from archspec.graph.passes import layer_options
from archspec_runtime import load_model, sample
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.objective import Objective
from benchmarks import baseline

CHECKPOINT = GOLDEN / "jit_tiny.pth"
EXPECTED = {k: torch.tensor(v) for k, v in np.load(GOLDEN / "jit_tiny_expected.npz").items()}
SAMPLERS = {
    "heun50": {"solver": "heun", "steps": 50, "cfg": 2.9, "cfg_interval": (0.1, 1.0)},
    "euler10": {"solver": "euler", "steps": 10, "cfg": 1.5, "cfg_interval": (0.0, 1.0)},
}
TRAINING = [EXPECTED[f"train_{name}"] for name in ("x", "y", "t", "noise")]


def training_batch():
    x, y, t, noise = TRAINING
    return Batch(x, t, noise, {LABEL: y}, t < 0, {LABEL: y})


@pytest.fixture
def model(cli):
    status, _, err = cli("import-jit", CHECKPOINT, "--out=m.safetensors", "--set=context_start=1")
    assert status == 0, err
    return load_model("m.safetensors")


def official():
    with torch.serialization.safe_globals([argparse.Namespace]):
        return torch.load(CHECKPOINT, weights_only=True)


def assert_matches(found, name):
    torch.testing.assert_close(found, EXPECTED[name], atol=2e-5, rtol=0)


def assert_loss_and_gradient_match(loss, model):
    loss.backward()
    norm = torch.cat([p.grad.flatten() for p in model.parameters()]).norm()
    assert loss.item() == pytest.approx(EXPECTED["train_loss"].item(), rel=2e-5)
    assert norm.item() == pytest.approx(EXPECTED["train_grad_norm"].item(), rel=2e-5)


@pytest.mark.parametrize("grad", [False, True], ids=["fused attention", "plain attention"])
def test_prediction(model, grad):
    with torch.set_grad_enabled(grad):
        assert_matches(model(EXPECTED["z"], EXPECTED["t"], EXPECTED["y"]), "prediction")


def test_loss_and_gradient(model):
    loss = Objective(model.spec, torch.device("cpu"))(model.train(), training_batch()).sum(0).mean()
    assert_loss_and_gradient_match(loss, model)


@pytest.mark.parametrize("name", SAMPLERS)
def test_samples(model, name):
    noise, labels = EXPECTED["sample_noise"], EXPECTED["sample_y"]
    assert_matches(sample(model, labels, noise, precision="fp32", **SAMPLERS[name]), name)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_tuned_model(model, compiled):
    """With the passes' options set, as a run trains and samples it."""
    spec, cpu = model.spec, torch.device("cpu")
    assert list(layer_options(spec.graph))
    inputs, settings = (EXPECTED["sample_y"], EXPECTED["sample_noise"]), SAMPLERS["heun50"]
    assert_matches(sample(model, *inputs, precision="fp32", compile=compiled, **settings), "heun50")
    tuned = Execution(cpu, "fp32", compiled).prepare(model.train(), spec.graph)
    assert_loss_and_gradient_match(
        Objective(spec, cpu)(tuned, training_batch()).sum(0).mean(), tuned
    )


def test_the_benchmarks_baseline_is_the_official_model_too():
    sizes = {"image_size": 16, "patch": 4, "width": 32, "heads": 2, "depth": 3, "bottleneck": 8}
    model = baseline.JiT(**sizes, classes=5, context_tokens=2, context_start=1)
    model.load_official(official()["model_ema1"])
    assert_matches(model(EXPECTED["z"], EXPECTED["t"], EXPECTED["y"]), "prediction")
    assert_loss_and_gradient_match(baseline.loss(model, *TRAINING), model)
    found = baseline.heun(model, EXPECTED["sample_noise"], EXPECTED["sample_y"], steps=50, cfg=2.9)
    assert_matches(found, "heun50")


@pytest.mark.parametrize(("flag", "key"), [("2", "model_ema2"), ("raw", "model")])
def test_other_weights_can_be_imported(cli, flag, key):
    cli("import-jit", CHECKPOINT, "--out=m.safetensors", "--set=context_start=1", "--ema", flag)
    found = load_model("m.safetensors").state_dict()["head.out.weight"]
    assert torch.equal(found, official()[key]["net.final_layer.linear.weight"])


def test_an_unknown_size_must_say_where_the_context_starts(cli):
    status, _, err = cli("import-jit", CHECKPOINT, "--out=m.safetensors")
    assert status == 1 and "--set context_start=N" in err


def test_a_known_size_implies_where_the_context_starts(cli):
    checkpoint = official()
    checkpoint["args"].model = "JiT-G/16"
    weights = checkpoint["model_ema1"]
    for index in range(3, 12):
        first = {k: v for k, v in weights.items() if "blocks.0." in k}
        weights |= {k.replace("blocks.0.", f"blocks.{index}."): v for k, v in first.items()}
    torch.save(checkpoint, "g.pth")
    assert cli("import-jit", "g.pth", "--out=m.safetensors")[0] == 0
    assert load_model("m.safetensors").spec.graph.params["context_start"] == 10


@pytest.mark.parametrize("save", [torch.save, save_old])
@pytest.mark.parametrize(
    "start", ["module.net.", "_orig_mod.net.", "module._orig_mod.", "net._orig_mod."]
)
def test_keys_as_ddp_and_compiling_leave_them(cli, model, start, save):
    checkpoint = official()
    checkpoint["model_ema1"] = {
        key.replace("net.", start).replace("blocks.1.", "blocks.1._orig_mod."): value
        for key, value in checkpoint["model_ema1"].items()
    }
    save(checkpoint, "wrapped.pth")
    assert cli("import-jit", "wrapped.pth", "--out=w.safetensors", "--set=context_start=1")[0] == 0
    assert load_model("w.safetensors").spec.sample.floor == 0.05
    torch.testing.assert_close(load_model("w.safetensors").state_dict(), model.state_dict())


@pytest.mark.parametrize("content", [{"model_ema1": RunsCode()}, {"other": 1}, [1]])
def test_a_file_that_is_no_jit_checkpoint_is_refused(cli, tmp_path, content):
    torch.save(content, "bad.pth")
    status, _, err = cli("import-jit", "bad.pth", "--out=m.safetensors")
    assert status == 1 and "bad.pth" in err
    assert [path.name for path in tmp_path.iterdir()] == ["bad.pth"]


def test_settings_that_do_not_fit_the_weights_are_refused(cli):
    flags = "--set=context_start=1", "--set=bottleneck=4"
    status, _, err = cli("import-jit", CHECKPOINT, "--out=m.safetensors", *flags)
    assert status == 1 and "embed.narrow.weight" in err
    with pytest.raises(archspec.InputError, match="does not exist"):
        load_model("m.safetensors")
