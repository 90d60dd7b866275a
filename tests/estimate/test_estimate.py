"""The estimate of memory and time, and how runs and samplers fit themselves by it."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from small_runs import column, run, state
from support import in_long_run
from system.test_mock_gpu import on_the_mock

import archspec
from archspec.estimate.devices import GIB, GPUS, gpu_by_name
from archspec.estimate.report import estimate
from archspec.files import read_rows
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.store.record import last_start
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.objective import Objective

H100 = GPUS["h100"]


@pytest.mark.skipif(sys.platform != "linux", reason="torch has CUDA on Linux only")
@pytest.mark.slow
@pytest.mark.parametrize("which", ["not whole", *in_long_run(["whole"])])
def test_on_the_mock(which, monkeypatch):
    monkeypatch.setenv("MOCK_GIB", "24")
    done = on_the_mock("tests/on_mock_gpu_memory.py", "-k", which)
    assert done.returncode == 0, done.stdout + done.stderr


def test_info_needs_no_torch_and_gives_a_plausible_step():
    """52 ms is worked out by hand from the card's rates, and was not measured."""
    script = "import sys, atexit; from archspec.cli import main\n"
    script += "atexit.register(lambda: 'torch' in sys.modules and print('torch'))\n"
    script += "main(['info', 'jit_b16', '--json', '--device=h100', '--devices=8'])"
    found = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert found["accumulation"] == 1 and 13 < found["train_bytes"] / GIB < 18
    assert found["step_seconds"] == pytest.approx(0.052, rel=0.2)


def test_a_card_may_be_given_by_its_figures(cli):
    def info(device):
        return json.loads(cli("info", "jit_b16", "--json", f"--device={device}")[1])

    named, given = info("rtx4090"), info("memory=24,tflops=165,bandwidth=1008")
    assert named == given and info("rtx4090,memory=12")["accumulation"] > named["accumulation"] > 1
    assert info("24GB") == info("24 GiB") == info("memory=24gb") == info("memory=24")
    assert "Training fits, with" in cli("info", "jit_b16", "--device=rtx4090")[1]
    assert "Training does not fit" in cli("info", "jit_g16", "--device=rtx4090")[1]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--device=h101", "`h101` is not known"),
        ("--device=memory=24,bandwidth=900", "lacks its `tflops`"),
        ("--device=h100,memory=lots", "`memory` is not one of"),
        ("--device=h100,speed=3", "`speed` is not one of"),
        ("--devices=8", "--device h100"),
        ("--set=train.accumulation=0", "`auto`, or a whole number"),
    ],
)
def test_a_wrong_device_or_setting_is_explained(cli, flag, message):
    status, _, err = cli("info", "jit_b16", flag)
    assert status and message in err


def test_cards_are_known_by_their_drivers_names():
    names = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB", "NVIDIA GeForce RTX 4090", "NVIDIA L4"
    assert [gpu_by_name(name).name for name in names] == ["h100", "a100-40gb", "rtx4090", "l4"]
    assert gpu_by_name("NVIDIA RTX A1000") is None


def test_a_plan_has_each_rows_estimate(cli, write):
    study = write("{base: jit_b16, set: {train.steps: 36000}, rows: {one: {}}}", "study.yaml")
    command = "study", "plan", study, "--device=a100", "--devices=2", "--seeds=0,1"
    [row] = json.loads(cli(*command, "--json")[1])
    assert row.items() >= estimate(archspec.load("jit_b16"), GPUS["a100"], 2).items()
    assert cli(*command)[1].endswith(f"in turn: {20 * row['step_seconds']:,.1f}.\n")


@pytest.mark.parametrize("name", ["minit2i_l16", "pixelu_h16", "pixsgr_h16", "pmf_h16"])
def test_the_largest_specs_fit_eight_cards(name):
    assert estimate(archspec.load(name), H100, 8)["fits"]


def test_recomputing_and_sharding_are_used_only_where_needed():
    def layout(name, memory, devices, **recipe):
        found = estimate(archspec.load(name, train=recipe), replace(H100, memory=memory), devices)
        assert found["fits"]
        return found["activation_checkpointing"], found["parallel"]

    assert layout("jit_h16", 80, 8) == (False, "ddp")
    assert layout("jit_h16", 80, 8, accumulation=1) == (True, "ddp")
    assert layout("jit_g16", 24, 8)[1] == "fsdp"
    stated = {"accumulation": 2, "activation_checkpointing": False, "parallel": "ddp"}
    found = estimate(archspec.load("jit_g16", train=stated), replace(H100, memory=24), 8)
    assert found.items() >= (stated | {"fits": False}).items()


def with_room_for(images, calls):
    """After so many calls, a part of more images runs out of memory in its loss."""
    call, made = Objective.__call__, count()

    def limited(objective, model, batch):
        terms = call(objective, model, batch)
        if next(made) >= calls and len(batch) > images:
            terms.sum().backward()  # gradients that the next try must not add to
            torch.empty(2**60)
        return terms

    return patch.object(Objective, "__call__", limited)


@pytest.mark.slow
def test_a_run_that_runs_out_of_memory_goes_on_and_resumes_exactly(capsys):
    for folder, steps in ("whole", 4), ("broken", 3):
        with with_room_for(2, calls=1):
            run(folder, precision="fp32", steps=steps)
    assert "ran out at step 2, which is taken again in 4 micro-batches" in capsys.readouterr().err
    assert last_start(Path("whole"))["accumulation"] == 4
    run("broken", precision="fp32", steps=4), run("roomy", precision="fp32", steps=4)
    torch.testing.assert_close(state("broken"), state("whole"), rtol=0, atol=0)
    for name in ("loss", "grad_norm"):
        assert column("whole", name) == pytest.approx(column("roomy", name), rel=1e-4)


ON_TWO_RANKS = """
import os, sys, torch
from small_runs import run
from archspec.nn import Attend

forward, calls = Attend.forward, []


def limited(layer, qkv):
    if layer.training:
        calls.append(len(qkv))
    if os.environ["RANK"] == "1" and len(calls) > 5 and len(qkv) > 2 and layer.training:
        torch.empty(2**60)
    return forward(layer, qkv)


Attend.forward = limited
run("two", precision="fp32", steps=4)
assert 4 in calls and (2 in calls) == (os.environ["RANK"] == "1")
"""


@pytest.mark.slow
def test_under_ddp_one_rank_alone_takes_smaller_parts(write):
    ranks = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = sys.executable, *ranks, write(ON_TWO_RANKS, "two.py")
    done = subprocess.run(
        command, env=os.environ | paths, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    run("one", precision="fp32", steps=4)
    for name in ("loss", "grad_norm", "val_loss"):
        last = [read_rows(Path(folder, "metrics.jsonl"))[-1][name] for folder in ("one", "two")]
        assert last[0] == pytest.approx(last[1], rel=1e-4)


@pytest.mark.slow
def test_repeated_sampling_comes_to_compile_and_stays_so(monkeypatch):
    monkeypatch.setattr(Execution, "for_inference", lambda _, model, *rest: model)
    model, cpu = archspec.build("jit_tiny"), torch.device("cpu")

    def compiles(count, steps=60):
        recipe = model.spec.sample.model_copy(update={"steps": steps})
        return Sampler(model, recipe, cpu, count, batch_size=32).execution.compiled

    calls = [compiles(32) for _ in range(120)]
    assert not calls[0] and calls[-1] and calls == sorted(calls)
    assert compiles(32, steps=1) and not compiles(1)
