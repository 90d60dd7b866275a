"""`test_mock_gpu.py` runs these on the mock H100, which counts kernels and computes nothing."""

from pathlib import Path

import pytest
import torch
from counters import calls, traffic
from small_runs import column, photos
from support import MICRO, TINY, example_conditions

import archspec
from archspec_runtime import load_model, sample, score, train
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.trainer import Trainer

QUIET = {"batch_size": 4, "val_images": 4, "log_every": 100, "schedule": "constant"}


@pytest.fixture
def steps(monkeypatch):
    """What was asked of the device from the end of one step to the end of the next, by step."""
    asked, advance = {}, Trainer.advance

    def counted(trainer, batch):
        figures = advance(trainer, batch)
        asked[trainer.step] = calls()
        return figures

    monkeypatch.setattr(Trainer, "advance", counted)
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
        assert bool(count(calls(), "k:forward_kernel")) != is_hooked


def test_the_head_kernel_saves_launches_and_bytes_when_compiled():
    gpu = torch.device("cuda")
    spec = archspec.load("jit_b16", depths=[1], train={"batch_size": 8})

    def asked(kernels):
        torch.compiler.reset()
        trainer = ready_trainer(spec, Execution(gpu, "bf16", True, kernels))
        for _ in range(2):  # the first also tunes
            calls(), traffic.clear()
            trainer.advance(random_batch(spec, gpu))
        return count(calls(), "k:"), traffic.total()

    (launches, moved), (fewer, less) = asked("torch"), asked("triton")
    assert fewer < launches and less < 0.95 * moved
