"""What release 0.1.0 wrote. These files are never written again: every later release opens them."""

import csv
import json
import lzma
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image as Pillow
from small_runs import column
from support import GOLDEN

import archspec
from archspec.api import load_stored
from archspec_runtime import load_model, sample, train
from archspec_runtime.data.sources import open_data
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.studies import runner

RELEASED = GOLDEN / "format1"
SPECS = json.loads(lzma.decompress((RELEASED / "specs.json.xz").read_bytes()))
LAB = json.loads((RELEASED / "lab.json").read_text())


@pytest.fixture
def lab():
    """A user's folder: photos, specs, a plugin, a finished study and three more runs."""
    shutil.copytree(RELEASED / "lab", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", SPECS)
def test_each_spec_keeps_its_keys_and_costs_as_shipped_and_as_stored(name):
    then = SPECS[name]
    for spec in archspec.load(name), load_stored(then["stored"], name):
        with torch.device("meta"):
            keys = {key: list(x.shape) for key, x in archspec.build(spec).state_dict().items()}
        assert keys == then["keys"]
        for figure in ("params", "macs", "attention_macs"):
            assert getattr(spec.graph.cost, figure) == then[figure]


def test_a_model_a_run_and_a_packed_set():
    folder, expected = RELEASED, np.load(RELEASED / "expected.npz")
    for path in (folder / "model.safetensors", folder / "run"):
        model = load_model(path)
        found = sample(model, [0, 1], torch.from_numpy(expected["noise"]), precision="fp32")
        np.testing.assert_allclose(found, expected["samples"], atol=1e-4)
        assert model.class_names == ("cat", "dog")
    assert open_data(str(folder / "packed")).class_names == ("cat", "dog")
    shutil.copytree(folder / "run", "run")
    train("run/spec.yaml", "run", train={"data": folder / "packed", "steps": 8})
    assert column("run") == pytest.approx(expected["losses"], rel=1e-4)


def test_a_stopped_run_is_found_by_its_command_and_resumes_to_the_same_losses(lab, cli):
    assert cli("train", "small.yaml", "--steps=6")[:2] == (0, LAB["stopped_run"] + "\n")
    assert column(LAB["stopped_run"]) == pytest.approx(LAB["stopped_losses"], rel=1e-4)


@pytest.mark.slow
def test_a_run_of_a_plugins_model(lab):
    script = f"""
import numpy, my_plugin, archspec_runtime as runtime
numpy.save("samples", runtime.sample(runtime.load_model({LAB["plugin_run"]!r}), [0, 1], seed=0))
runtime.train("mixer.yaml", train={{"steps": 7}})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_allclose(np.load("samples.npy").ravel(), LAB["plugin_samples"], atol=1e-4)
    assert column(LAB["plugin_run"]) == pytest.approx(LAB["plugin_losses"], rel=1e-4)


def assert_the_released_table():
    """It has two more columns now."""
    heading, *rows = LAB["table"].splitlines()
    expected = [f"{heading},steps,state", *(f"{row},4,done" for row in rows)]
    assert Path("reports/study/table.csv").read_text().splitlines() == expected


@pytest.mark.slow
def test_a_finished_study_keeps_its_table(lab, cli, monkeypatch):
    monkeypatch.setattr(runner, "RankProcesses", None)
    status, out, err = cli("study", "run", "study.yaml")
    assert status == 0 and out.count("done") == 3 and "sample.floor=0.05" in err, err
    assert cli("study", "report", "study.yaml")[0] == 0
    assert_the_released_table()
    assert "done" not in cli("study", "run", "study.yaml", "--set=sample.floor=0", "--dry-run")[1]


@pytest.mark.slow
@pytest.mark.parametrize("is_adopted", [False, True])
def test_its_results_outlive_their_runs(lab, cli, is_adopted):
    if is_adopted:
        cli("study", "run", "study.yaml")
    for folder in Path("runs").glob("row-*"):
        shutil.rmtree(folder)
    assert cli("study", "run", "study.yaml", "--slurm", "--dry-run")[1].count("done") == 3
    assert "519.9" in cli("study", "report", "study.yaml")[1]
    found = Path("reports/study/table.csv").read_text().splitlines()
    for ours, theirs in zip(*map(csv.DictReader, (found, LAB["table"].splitlines())), strict=True):
        assert ours["fd_dinov2"] == theirs["fd_dinov2"]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["train", "val"])
def test_they_are_held_to_every_input_from_then_on(lab, cli, split):
    cli("study", "run", "study.yaml")
    Pillow.new("RGB", (10, 8)).save(f"photos/{split}/cat/1.png")
    assert cli("study", "report", "study.yaml")[1].count("stale") == 3


@pytest.mark.slow
def test_two_checkpoints_of_one_step_have_their_own_scores(lab, cli):
    files = sorted(Path("runs").glob("row-*/checkpoints/*"))
    found = [json.loads(cli("score", file, "--json")[1])["fd_dinov2"] for file in files]
    assert found == pytest.approx([519.89, 823.80], rel=0.02)


def test_its_results_go_stale_like_any_others(lab, cli):
    Pillow.new("RGB", (10, 8)).save("photos/train/cat/3.png")
    assert cli("study", "report", "study.yaml")[1].count("stale") == 3


@pytest.mark.slow
def test_a_new_row_beside_them_trains_alone_and_all_get_one_yardstick(lab, cli):
    Path("study.yaml").write_text(Path("study.yaml").read_text() + "  wide: {width: 16}\n")
    status, out, err = cli("study", "run", "study.yaml")
    assert status == 0 and out.count("done") == 4 and len(list(Path("runs").glob("row-*"))) == 3, (
        err
    )
    assert "left out" not in cli("study", "report", "study.yaml")[1]
    now, then = (
        list(csv.DictReader(text.splitlines()))
        for text in (Path("reports/study/table.csv").read_text(), LAB["table"])
    )
    assert [row["fd_dinov2"] for row in now[:3]] == [row["fd_dinov2"] for row in then]
    assert all(row["val_loss"] for row in now)


@pytest.mark.slow
def test_a_runs_scores_are_not_computed_again(lab, cli, monkeypatch):
    monkeypatch.setattr(Sampler, "__call__", None)
    assert json.loads(cli("score", LAB["scored_run"], "--cfg=1,2", "--json")[1]) == LAB["scores"]
