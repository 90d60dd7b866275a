import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from small_runs import run, state
from support import ROOT, flags

import archspec
from archspec_runtime import load_model
from archspec_runtime.store.ema import exponent, post_hoc_coefficients, power_decay
from archspec_runtime.training.optimizer import Optimizer

GOLDEN = json.loads((ROOT / "tests/golden/references/ema_expected.json").read_text())
TRACKED = {"ema_widths": [0.05, 0.1], "snapshot_every": 4}


def flat(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()])


def test_exponents_and_decays():
    widths, gammas = GOLDEN["exponent"].values()
    assert list(map(exponent, widths)) == pytest.approx(gammas, rel=1e-10)
    for case in GOLDEN["decay"]:
        assert power_decay(case["sigma_rel"], case["step"]) == pytest.approx(case["beta"], rel=1e-9)


@pytest.mark.parametrize("case", GOLDEN["reconstruction"])
def test_coefficients(case):
    stored = list(zip(case["snapshot_steps"], case["snapshot_sigma_rel"], strict=True))
    used = [index for index, (step, _) in enumerate(stored) if step <= case["target_step"]]
    shares, _ = post_hoc_coefficients(
        [stored[i] for i in used], (case["target_step"], case["target_sigma_rel"])
    )
    expected = np.array(case["coefficients"])
    np.testing.assert_allclose(shares, expected[used], atol=1e-9)
    assert expected[used].sum() == pytest.approx(1)


@pytest.mark.slow
def test_a_trainer_tracks_the_golden_averages(monkeypatch):
    case = GOLDEN["tracking"]
    values = iter(case["weights"])

    def step(optimizer, lr):
        value = next(values) / 64
        for param in optimizer.params.values():
            param.fill_(value)

    monkeypatch.setattr(Optimizer, "step", step)
    run(steps=len(case["weights"]), snapshot_every=1, val_every=0)
    for step, path in enumerate(sorted(Path("run/snapshots").iterdir())):
        for width, averages in zip(case["sigma_rel"], case["averages"], strict=True):
            found = flat(load_model(path, ema_width=width))
            assert 64 * found.min() == 64 * found.max() == pytest.approx(averages[step], abs=1e-6)
    assert step + 1 == len(case["weights"])


@pytest.mark.slow
def test_an_untracked_width_is_ten_times_nearer_than_a_tracked_one():
    recipe = {"steps": 160, "snapshot_every": 4, "log_every": 80, "val_every": 0}
    run("two", **recipe), run("true", ema_widths=[0.075, 0.15], **recipe)
    for width in 0.075, 0.15:
        true = flat(load_model("true", ema_width=width))
        error = (flat(load_model("two", ema_width=width)) - true).norm()
        nearest = min((flat(load_model("two", ema_width=w)) - true).norm() for w in (0.05, 0.1))
        assert 0 < error < nearest / 10


@pytest.mark.slow
def test_the_disk_is_announced_and_a_resumed_run_gives_the_same_weights(capsys):
    run("whole", steps=14, **TRACKED)
    said = re.search(r"3 snapshots .* will take ([\d.]+) MiB", capsys.readouterr().err)
    taken = sum(path.stat().st_size for path in Path("whole/snapshots").iterdir())
    assert float(said[1]) == pytest.approx(taken / 2**20, rel=0.3)
    run("resumed", steps=6, **TRACKED), run("resumed", steps=14, **TRACKED)
    a, b = (flat(load_model(name, ema_width=0.07)) for name in ("whole", "resumed"))
    assert torch.equal(a, b)
    torch.testing.assert_close(state("whole")["raw"], state(run(steps=14))["raw"], rtol=0, atol=0)


@pytest.mark.slow
def test_every_command_takes_a_width(cli, scoring):
    run(**TRACKED)
    assert cli("export", "run", "--out=m.safetensors", "--ema-width=0.07")[0] == 0
    assert torch.equal(flat(load_model("m.safetensors")), flat(load_model("run", ema_width=0.07)))
    cli("sample", "run", "--out=a.png", "--ema-width=0.07"), cli("sample", "run", "--out=b.png")
    cli("sample", "m.safetensors", "--out=c.png")
    a, b, c = (Path(f"{name}.png").read_bytes() for name in "abc")
    assert a == c != b
    assert cli("analyze", "trajectory", "run", "--out=t.png", "--ema-width=0.07")[0] == 0
    command = "score", "run", "--json", *flags("score", scoring)
    found = json.loads(cli(*command, "--ema=raw", "--ema-width=0.05,0.07")[1])
    assert [r["sampled"]["ema"] for r in found] == ["raw", "width 0.05", "width 0.07"]
    assert len({r["fd_dinov2"] for r in found}) == 3
    assert json.loads(cli(*command, "--set=score.ema_width=0.07")[1]) == found[2]


@pytest.mark.slow
def test_a_study_sweeps_widths_on_one_run(cli, small, trained, write):
    text = "base: pixelu_tiny\nset: {train.snapshot_every: 2}\ngrid: {score.ema_width: [0.07, 0.2]}"
    assert "Snapshots for post-hoc EMA take up to" in cli("study", "plan", write(text))[1]
    assert cli("study", "run", "mine.yaml", *small)[0] == 0 and len(trained) == 4
    scores = [json.loads(p.read_text())["score"] for p in Path("runs/studies").glob("*.json")]
    assert {score["sampled"]["ema"] for score in scores} == {"width 0.07", "width 0.2"}
    write(text.replace("train.snapshot_every: 2", ""))
    assert "tracks no post-hoc EMA" in cli("study", "plan", "mine.yaml")[2]


@pytest.mark.slow
def test_what_cannot_be_reconstructed_is_refused(capsys):
    def refusal(path, **choice):
        with pytest.raises(archspec.InputError) as caught:
            load_model(path, **choice)
        return str(caught.value)

    run(**TRACKED), run("other", seed=1, **TRACKED), run("plain")
    assert "has no post-hoc EMA" in refusal("plain", ema_width=0.07)
    assert "0.28" in refusal("run", ema_width=0.5)
    assert "not by both" in refusal("run", ema="raw", ema_width=0.07)
    Path("a/b").mkdir(parents=True)
    alone = shutil.copy("run/checkpoints/step-00000012.safetensors", "a/b")
    assert "no longer beside" in refusal(alone, ema_width=0.07)
    shutil.copy("other/snapshots/step-00000008.safetensors", "run/snapshots")
    assert "is not from the run" in refusal("run", ema_width=0.07)
    Path("run/snapshots/step-00000008.safetensors").unlink()
    load_model("run", ema_width=0.07)
    assert "1 of the 2 earlier snapshots are gone" in capsys.readouterr().err
