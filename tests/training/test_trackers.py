"""TensorBoard, and Weights & Biases offline."""

import json
import sys
from pathlib import Path

import pytest
from small_runs import column, run
lazy from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
lazy from wandb.proto.wandb_internal_pb2 import Record

from archspec.files import read_rows
from archspec_runtime.training.trackers import TensorBoard


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    wandb.teardown()


def records(path):
    """The file is a log in LevelDB's format, after a header of seven bytes."""
    data, at, parts = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        parts, at = parts + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(parts)
            parts = b""
        at += -at % 2**15 * (-at % 2**15 < 7)


def sent(folder):
    """The runs that were begun, and the rows that were logged."""
    every = [*records(path) for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))]
    items = (r.history.item for r in every if r.HasField("history"))
    rows = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in own} for own in items]
    return [r.run for r in every if r.HasField("run")], rows


def test_a_resumed_run_carries_on_its_curves(after_step, monkeypatch):
    recipe = {"wandb": "lab/pixels", "tensorboard": True, "checkpoint_every": 4}
    with monkeypatch.context(), pytest.raises(ZeroDivisionError):
        after_step(7, lambda trainer: Path("again").exists() or 1 / 0)
        run(**recipe)
    Path("again").touch()
    run(**recipe)
    starts, rows = sent("run")
    assert {(s.entity, s.project, s.run_id) for s in starts} == {
        ("lab", "pixels", starts[0].run_id)
    }
    curve = list(enumerate(column("run"), 1))
    assert [(row["step"], row["loss"]) for row in rows] == curve
    board = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [(point.step, pytest.approx(point.value)) for point in board] == curve


@pytest.mark.slow
def test_a_study_is_a_group(cli, small, trained, write):
    study = write("base: pixelu_tiny\nset: {train.wandb: pixels}\nrows: {a: {}, b: {skip: add}}")
    assert cli("study", "run", study, *small)[0] == 0
    found = [sent(folder) for folder in Path("runs").glob("row-*")]
    named = {(s.run_group, s.display_name) for starts, _ in found for s in starts}
    assert named == {("mine", "a, seed 0"), ("mine", "b, seed 0")}
    assert all(rows[-1]["step"] == 4 and "fd_dinov2" in rows[-1] for _, rows in found)
    assert cli("study", "run", study, *small, "--set=score.seed=1")[0] == 0
    for folder in Path("runs").glob("row-*"):
        scores = [row["fd_dinov2"] for row in sent(folder)[1] if "fd_dinov2" in row]
        assert scores == [row["fd_dinov2"] for row in read_rows(folder / "scores.jsonl")]


def test_a_failing_tracker_never_costs_the_run(monkeypatch, capsys):
    monkeypatch.setattr(TensorBoard, "write", lambda *_: 1 / 0)
    assert len(column(run(tensorboard=True))) == 12
    assert capsys.readouterr().err.count("TensorBoard has failed") == 1


def test_a_missing_extra_is_named(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "wandb", None)
        assert "pip install wandb" in cli("train", "--set=train.wandb=pixels")[2]
    assert not Path("runs").exists()
