"""`test_estimate.py` runs these on a mock H100 with 24 GiB."""

import gc
import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import archspec
from archspec.estimate.devices import GIB
from archspec.estimate.report import estimate
from archspec.nn.linear import uninitialised
from archspec_runtime import sample, train
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.system.devices import device_profile
from archspec_runtime.system.execution import Execution
from benchmarks.memory import estimate_and_peak

GPU = torch.device("cuda")
EAGER = Execution(GPU, "bf16", False)


@contextmanager
def only_free(gib):
    """As if another program had the rest of the card."""
    gc.collect(), torch.cuda.empty_cache()
    taken = torch.empty(int(torch.cuda.mem_get_info()[0] - gib * GIB), dtype=torch.int8, device=GPU)
    yield
    del taken


@pytest.mark.parametrize(
    ("name", "changes", "recipe", "devices"),
    [
        ("jit_b16", {"depths": [3]}, {}, 1),
        ("jit_b16", {"depths": [4]}, {"activation_checkpointing": True, "accumulation": 2}, 1),
        ("jit_b16", {"depths": [4]}, {"parallel": "fsdp", "batch_size": 64}, 8),
        ("jit_b16", {"depths": [3]}, {"freeze": ["embed", "time", "label", "body[0]"]}, 1),
        ("pixsgr_b16", {"depths": [1, 2, 2], "context_start": 1, "repa_depth": 0}, {}, 1),
        ("ddpm_unet", {}, {"precision": "fp32"}, 1),
        ("hdit_flowers", {"depths": [1, 1, 1]}, {}, 1),
        ("pmf_tiny", {}, {"batch_size": 1024, "activation_checkpointing": True}, 1),
    ],
)
def test_the_estimate_is_near_the_peak(name, changes, recipe, devices):
    spec = archspec.load(name, **changes, train={"batch_size": 32, "compile": False} | recipe)
    expected, peak = estimate_and_peak(spec, devices)
    assert expected == pytest.approx(peak, rel=0.15)


@pytest.mark.parametrize("depth", [2, pytest.param(12, id="whole")])
def test_the_papers_recipe_trains_on_this_card(depth, capsys):
    recipe = {"data": "digits", "steps": 2, "val_images": 256}
    gc.collect(), torch.cuda.reset_peak_memory_stats()
    with uninitialised():
        train("jit_b16", "run", "cuda", depths=[depth], train=recipe, sample={"steps": 1})
    start = json.loads(Path("run/record.json").read_text())[-1]
    said = capsys.readouterr().err
    assert (
        f"each step in {start['accumulation']} micro-batches" in said
        and "with a batch size of 1024" in said
    )
    expected = estimate(archspec.load("run", train={"compile": False}), device_profile(GPU))
    assert torch.cuda.max_memory_allocated() == pytest.approx(expected["train_bytes"], rel=0.15)
    assert "ran out" not in said and Path("run/samples/step-00000002.png").exists()


def test_a_step_that_runs_out_of_memory_takes_smaller_parts():
    spec = archspec.load("jit_b16", depths=[2], train={"batch_size": 256})
    trainer, batch = ready_trainer(spec, EAGER), random_batch(spec, GPU)
    assert trainer.plan.accumulation == 1
    with only_free(4):
        trainer.train_step(batch), trainer.train_step(batch)
    assert (trainer.step, trainer.plan.accumulation) == (2, 4)


def test_a_sampler_takes_what_memory_is_free():
    model = archspec.build("jit_b16", depths=[1])
    recipe = model.spec.sample.model_copy(update={"steps": 1, "cfg_interval": (0, 1)})
    conditions, noise = {LABEL: torch.zeros(100).long()}, torch.zeros(100, 3, 256, 256)
    roomy = Sampler(model, recipe, GPU, 100)
    assert roomy.batch_size == 100
    with only_free(1.2):
        tight = Sampler(model, recipe, GPU, 100)
        planned = tight.batch_size
        assert len(tight(conditions, noise)) == 100 and tight.batch_size == planned < 100
        assert len(roomy(conditions, noise)) == 100 and roomy.batch_size < 100


def test_a_compiled_sampler_frees_its_weights_when_it_ends():
    model = archspec.build("jit_tiny", depths=[1]).cuda()
    sample(model, [0], steps=1)  # cuBLAS keeps a workspace
    gc.collect(), gc.disable()
    try:
        before = torch.cuda.memory_allocated()
        sample(model, [0], steps=1, compile=True)
        assert torch.cuda.memory_allocated() == before
    finally:
        gc.enable()
