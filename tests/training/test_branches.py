"""A constant rate with a cool-down, and lengths that branch from one trunk."""

import csv
from pathlib import Path

import pytest
import torch
from small_runs import column, run, state

import archspec
from archspec.files import read_rows
from archspec_runtime import load_model
from archspec_runtime.store.schedule import Schedule

COOLED = {"schedule": "cooldown", "cooldown": 0.25, "snapshot_every": 3, "keep_checkpoints": 1}


def assert_equal_runs(one, other):
    torch.testing.assert_close(state(one), state(other), rtol=0, atol=0)
    assert column(one) == column(other) and column(one, "lr") == column(other, "lr")
    a, b = (load_model(folder, ema_width=0.07).state_dict() for folder in (one, other))
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def test_the_rates():
    recipe = {"schedule": "cooldown", "cooldown": 0.3, "lr": 5, "min_lr": 1, "warmup_steps": 2}
    schedule = Schedule.of(archspec.load("jit_tiny", train=recipe | {"steps": 10}).train, 1)
    assert list(map(schedule.lr, range(1, 11))) == [2.5, 5, 5, 5, 5, 5, 5, 4, 3, 2]


@pytest.mark.slow
def test_a_longer_run_branches_and_equals_one_made_alone(trained, cli):
    settings = {"params": {"dropout": 0.2}, "checkpoint_every": 1, **COOLED}
    short = run(None, steps=8, **settings)
    before = state(short)
    long = run(None, steps=16, **settings)
    assert long != short and len(trained) == 8 + 10
    assert cli("train", long, "--steps=20", "--out=longest")[0] == 0 and len(trained) == 18 + 8
    torch.testing.assert_close(state(short), before, rtol=0, atol=0)
    assert_equal_runs(long, run("alone", steps=16, **settings))
    assert_equal_runs("longest", run("alone again", steps=20, **settings))
    assert "--out NEW" in cli("train", long, "--steps=20")[2]


@pytest.mark.slow
def test_nothing_branches_from_another_experiment_or_other_arithmetic(trained, cli):
    run("short", steps=8, precision="fp32", **COOLED)
    for number, change in enumerate(["train.lr=0.01", "train.precision=bf16", "train.seed=1"]):
        trained.clear()
        assert cli("train", "short", "--steps=12", f"--out={number}", "--set", change)[0] == 0
        assert len(trained) == 12


@pytest.mark.slow
@pytest.mark.parametrize(("schedule", "steps"), [("cooldown", 10 + 11 + 22), ("constant", 40)])
def test_a_studys_lengths_share_a_trunk(cli, small, trained, write, schedule, steps):
    lengths = "grid: {train.steps: [40, 10, 20]}"
    study = write(
        f"base: pixelu_tiny\nset: {{train: {{schedule: {schedule}, warmup_steps: 2}}}}\n{lengths}"
    )
    small = [flag for flag in small if "train.steps" not in flag and "val_every" not in flag]
    assert "share steps" in cli("study", "plan", study, *small)[1]
    assert cli("study", "run", study, *small)[0] == 0 and len(trained) == steps
    assert cli("study", "report", study, *small)[0] == 0
    assert "textbf" not in Path("reports/mine/table.tex").read_text()
    cli("study", "run", study, *small, "--set=train.steps=40", "--runs=alone")
    cli("study", "report", study, *small, "--set=train.steps=40", "--runs=alone", "--out=one")
    shared, alone = (
        next(csv.DictReader(Path(f, "table.csv").read_text().splitlines()))
        for f in ("reports/mine", "one")
    )
    assert len(trained) == steps + 40 and shared == alone


@pytest.mark.slow
@pytest.mark.parametrize("snapshots", [[], ["--set=train.snapshot_every=2"]])
def test_a_branch_has_the_guide_of_a_run_made_alone(cli, small, trained, write, snapshots):
    guided = "{train.schedule: cooldown, sample.guide_step: 4, sample.autoguidance: 3}"
    small = [*(flag for flag in small if "train.steps" not in flag), "--set=train.warmup_steps=1"]
    for runs, lengths in {"shared": [8, 16], "alone": [16]}.items():
        study = write(f"base: pixelu_tiny\nset: {guided}\ngrid: {{train.steps: {lengths}}}")
        assert cli("study", "run", study, *small, *snapshots, f"--runs={runs}")[0] == 0
    shared, alone = (
        {r["sampled"]["step"]: r for p in Path(runs).glob("*/scores.jsonl") for r in read_rows(p)}
        for runs in ("shared", "alone")
    )
    assert shared[16] == alone[16] and len(trained) == 8 + 9 + 16
