"""`test_mock_gpu.py` runs these on the mock H100, which counts kernels and computes nothing."""

import gc
import importlib
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from counters import calls
from small_runs import column, photos
from support import MICRO, ROOT, TINY, example_conditions

import archspec
from archspec_runtime import load_model, sample, score, train
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.kernels import float8
from archspec_runtime.training.trainer import Trainer
from benchmarks.counts import GPU, counts

QUIET = {"batch_size": 4, "val_images": 4, "log_every": 100, "schedule": "constant"}


@pytest.fixture
def steps(monkeypatch):
    """What was asked of the device from the end of one step to the end of the next, by step."""
    asked, train_step = {}, Trainer.train_step

    def counted(trainer, batch):
        figures = train_step(trainer, batch)
        asked[trainer.step] = calls()
        return figures

    monkeypatch.setattr(Trainer, "train_step", counted)
    return asked


def count(asked, start):
    return sum(number for name, number in asked.items() if name.startswith(start))


def assert_never_waits(asked):
    assert count(asked, "gemm:") and count(asked, "k:")
    assert [
        name for name in asked if name.startswith(("sync:", "copy:d2h")) or "pageable" in name
    ] == []


def test_the_mock_notices_a_wait():
    calls()
    torch.ones(1, device="cuda").item()
    assert count(calls(), "sync:") == 1


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize("name", TINY)
def test_each_family_trains_resumes_and_samples(name, way, steps, trainable):
    compiled = way == "compiled"
    torch.compiler.reset()
    for length in (3, 6):
        recipe = QUIET | {"steps": length, "compile": compiled}
        train(trainable(name), "run", "cuda", train=recipe, sample={"steps": 1})
    assert column("run", "step") == [3, 6] and len(list(Path("run/samples").iterdir())) == 2
    model = load_model("run").cuda()
    labels, _, given = example_conditions(model.spec)
    calls()
    images = sample(model, labels, inputs=given, steps=2, compile=compiled)
    assert images.is_cuda and images.shape == (2, 3, 16, 16)
    for asked in (steps[3], steps[6], calls()):
        assert bool(count(asked, "k:triton_")) == compiled
    assert count(steps[6], "graph:") == (model.spec.train.process != "mean_flow")
    assert_never_waits(steps[3] + steps[6])


@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "muon"},
        {"accumulation": 2, "activation_checkpointing": True},
        {"precision": "fp32", "freeze": "embed", "weight_decay": 0.1},
        {"data": "photos", "workers": 2},
        {"kernels": "triton"},
    ],
    ids=lambda recipe: next(iter(recipe)),
)
def test_no_setting_makes_an_eager_step_wait(recipe, steps):
    photos("photos", "ab")
    recipe = QUIET | {"steps": 4} | recipe
    train("pixsgr_tiny", "run", "cuda", image_size=16, train=recipe, sample={"steps": 1})
    assert_never_waits(steps[3] + steps[4])


def test_shared_weights_make_no_eager_step_wait(steps):
    changes = {"image_size": 16, "edit": {"attn": {"shared": True}}, "sample": {"steps": 1}}
    train("pixelu_tiny", "run", "cuda", train=QUIET | {"steps": 4}, **changes)
    assert_never_waits(steps[3] + steps[4])


def test_an_eager_run_with_a_teacher_is_scored(scoring, teacher_file, steps):
    loss = {"teacher": scoring["dinov2"], "weights_file": teacher_file}
    recipe = QUIET | {"steps": 3, "losses": {"repa": loss}}
    train("pixelu_tiny", "run", "cuda", **MICRO, repa_depth=2, repa_width=384, train=recipe)
    assert_never_waits(steps[3])
    calls()
    [result] = score("run", device="cuda", score=scoring, sample={"steps": 1})
    assert result["protocol"]["samples"] == 12 and count(calls(), "gemm:")


def test_the_head_kernel_gives_way_to_a_hook():
    model = archspec.build("jit_tiny").cuda()
    for is_hooked in (False, True):
        if is_hooked:
            model.get_submodule("body.0.attn.mix.q_norm").register_forward_hook(lambda *_: None)
        calls()
        sample(model, [0], steps=1, kernels="triton")
        assert bool(count(calls(), "k:heads_forward")) != is_hooked


def test_the_counts_of_a_small_model_when_compiled():
    """Two blocks of JiT-B. The bounds are a twentieth above what they were when last tuned."""
    launches, moved, peak = counts(archspec.load("jit_b16", depths=[2], train={"batch_size": 32}))
    assert 100 < launches <= 216 and 1 < moved <= 2.38 and peak <= 1.31


def test_float8_takes_the_blocks_products_when_compiled(steps):
    """Also at a hidden width that is no multiple of 16, as 170 is."""
    recipe = QUIET | {"steps": 3, "precision": "fp8", "batch_size": 3}
    seen, product = [], float8.linear
    small = {"width": 64, "heads": 2, "depths": [1], "sample": {"steps": 1}}
    with patch.object(float8, "linear", lambda x, w, b: seen.append(w.shape) or product(x, w, b)):
        train("jit_tiny", "run", "cuda", **small, train=recipe)
    assert set(seen) == {(192, 64), (64, 64), (352, 64), (64, 176)}
    assert_never_waits(steps[3])


@pytest.mark.parametrize("pause", ["val_every", "sample_every", "checkpoint_every"])
def test_replayed_steps_still_update_the_weights_after_a_pause(steps, pause):
    recipe = QUIET | {"steps": 5, pause: 3}
    train("pixelu_tiny", "run", "cuda", **MICRO, train=recipe, sample={"steps": 1})
    assert count(steps[5], "graph:") and any("Adam" in name for name in steps[5])


def test_torchs_kernels_can_be_had_alone(steps):
    plain = {"kernels": "torch"}
    train("jit_tiny", "run", "cuda", train=QUIET | plain | {"steps": 3}, sample={"steps": 1})
    sample(load_model("run").cuda(), [0], steps=5, **plain)
    assert not count(steps[3] + calls(), ("graph:", "k:normal_noise", "k:heads"))


def test_a_hook_sees_every_pass_and_a_plain_model_is_replayed():
    model, seen = archspec.build("jit_tiny").cuda(), []
    calls()
    sample(model, [0], solver="euler", steps=5, cfg=1)
    assert count(calls(), "graph:") == 4
    model.head.register_forward_hook(lambda *_: seen.append(1))
    sample(model, [0], solver="euler", steps=5, cfg=1)
    assert len(seen) == 5


@pytest.mark.parametrize("own", ["op", "loss"])
def test_a_plugin_is_never_replayed(own, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    importlib.import_module("my_plugin")
    losses = {"flow": {"kind": "power", "exponent": 2}}
    mixer, with_loss = ROOT / "docs/examples/mixer.yaml", {"train": {"losses": losses}}
    spec = archspec.load(mixer) if own == "op" else archspec.load("jit_tiny", **with_loss)
    assert ready_trainer(spec, Execution(GPU, "bf16", False)).cuda_graphs is None


def test_a_recording_gives_its_memory_back():
    def held():
        spec = archspec.load("jit_tiny")
        trainer = ready_trainer(spec, Execution(GPU, "bf16", False))
        for _ in range(3):
            trainer.train_step(random_batch(spec, GPU))
        assert trainer.cuda_graphs.recorded
        del trainer
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    assert held() == held() == held()
