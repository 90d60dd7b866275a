"""What a long run needs: logs, budgets, failing disks, fine-tuning, and the stored formats."""

import errno
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
from small_runs import column, photos, run, state
from support import MICRO_FLAGS
lazy from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import archspec
from archspec.estimate.devices import GPUS, Device
from archspec.estimate.training import StepEstimate
from archspec.files import read_rows
from archspec.graph.footprint import Mode
from archspec_runtime import Stopped, load_model
from archspec_runtime.store import weights_file
from archspec_runtime.store.checkpoints import checkpoints
from archspec_runtime.system.execution import Execution
from archspec_runtime.training import loop, memory
from archspec_runtime.training.memory import step_estimate
from archspec_runtime.training.objective import Objective


@pytest.mark.slow
def test_the_log(monkeypatch):
    monkeypatch.setattr(Execution, "peak_flops", 1e9)
    run(steps=40, log_every=20, val_every=20, tensorboard=True, time_mean=0)
    first, last = read_rows(Path("run/metrics.jsonl"))
    assert min(last["t_losses"]) < last["loss"] == last["loss_flow"] < max(last["t_losses"])
    assert last["val_loss"] < first["val_loss"] and last["lr"] == 0.003 and last["grad_norm"] > 0
    assert 0 < last["data_wait_seconds"] < 8 / last["images_per_second"]
    flops = 6 * load_model("run").spec.graph.cost.macs * last["images_per_second"]
    assert last["utilisation"] == pytest.approx(flops / 1e9, abs=1e-4)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([first["loss"], last["loss"]])


@pytest.mark.slow
def test_validation_is_on_fixed_noise_and_leaves_training_alone(capsys):
    photos("photos/train", "ab"), photos("photos/val", "ab", each=2)
    settings = {"data": "photos", "params": {"dropout": 0.3, "dropped": [1]}}
    run("with", val_every=1, **settings), run("without", val_every=0, **settings)
    assert "validation on held-out images" in capsys.readouterr().err
    torch.testing.assert_close(state("with"), state("without"), rtol=0, atol=0)
    run("still", val_every=1, lr=1e-30, steps=3, **settings)
    assert len(set(column("still", "val_loss"))) == 1 < len(set(column("still")))


def test_a_budget_of_time_saves_and_stops(after_step, monkeypatch):
    later = time.monotonic() + 120
    after_step(4, lambda _: monkeypatch.setattr(time, "monotonic", lambda: later))
    with pytest.raises(Stopped, match="Saved step 4"):
        run(max_minutes=1)


def test_a_budget_of_time_that_allows_no_step_says_so():
    with pytest.raises(Stopped, match="Starting up took longer"):
        run("other", max_minutes=1e-9)


@pytest.mark.slow
def test_steps_go_on_while_a_checkpoint_is_written(after_step, monkeypatch):
    run("whole", checkpoint_every=4)
    released, save = threading.Event(), weights_file.save_file
    after_step(7, lambda _: released.set())
    monkeypatch.setattr(weights_file, "save_file", lambda *a: released.wait(20) and save(*a))
    run(checkpoint_every=4)
    first = [
        load_model(checkpoints(Path(name))[0], "raw").state_dict() for name in ("run", "whole")
    ]
    torch.testing.assert_close(*first, rtol=0, atol=0)


@pytest.mark.slow
def test_a_full_disk_is_reported_and_loses_no_checkpoint(monkeypatch):
    settings = {"checkpoint_every": 4, "keep_checkpoints": 1}
    run("whole", **settings), run(steps=4, **settings)

    def fill(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(archspec.InputError, match="No space left"):
        patch.setattr(weights_file, "save_file", fill)
        run(**settings)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == [
        "step-00000004.safetensors"
    ]
    run(**settings)
    torch.testing.assert_close(state("run"), state("whole"), rtol=0, atol=0)
    assert column("run", "step") == list(range(1, 13))


@pytest.mark.slow
def test_activation_checkpointing_changes_no_bit():
    settings = {"params": {"dropout": 0.3, "dropped": [1]}, "precision": "fp32"}
    run("plain", **settings), run("lean", activation_checkpointing=True, **settings)
    torch.testing.assert_close(state("lean"), state("plain"), rtol=0, atol=0)


@pytest.mark.slow
def test_running_out_of_memory_names_the_setting(cli, monkeypatch):
    large = "train", "jit_g16", "--data=digits", "--batch-size=1000000"
    status, _, err = cli(*large, "--set=train.accumulation=1")
    assert status == 1 and "--set train.accumulation=" in err and not Path("runs").exists()
    monkeypatch.setattr(Objective, "__call__", lambda *_: torch.empty(2**60))
    status, _, err = cli("train", *MICRO_FLAGS, "--set=train.accumulation=1")
    assert status == 1 and "ran out of memory" in err and "train.accumulation=2" in err
    status, _, err = cli("train", *MICRO_FLAGS)
    assert status == 1 and "again in 32 micro-batches" in err and "train.accumulation=" not in err


@pytest.mark.slow
def test_fine_tuning_across_a_spec_edit_with_frozen_nodes(capsys):
    run("base")
    changes = {"depths": [1, 2, 1], "skip": "add"}
    recipe = {"init": "base", "freeze": ["embed", "body.down[0]"], "weight_decay": 0.1}
    run(steps=3, data=photos("photos", "abc"), params=changes, **recipe)
    report = capsys.readouterr().err
    assert (
        "initialised: some layers in body.middle[1]." in report and "0 of the 3 classes" in report
    )
    assert "not in this model: body.up[0].stage[0].fuse.out\n" in report
    before, after = load_model("base").state_dict(), load_model("run").state_dict()
    same = {key for key in after if key in before and torch.equal(before[key], after[key])}
    assert same == {key for key in after if key.startswith(("embed.", "body.down.0."))}
    shutil.rmtree("base")
    run(steps=4, data="photos", params=changes, **recipe)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--init=runs/typo"], "runs/typo does not exist"),
        (["--freeze=embd"], "did you mean `embed`"),
        (
            [f"--freeze={n}" for n in ("label", "time", "embed", "body", "head")],
            "no weight is left",
        ),
        (["--set=train.val_data=nowhere"], "no file or folder nowhere"),
    ],
)
def test_a_wrong_start_writes_nothing(cli, flags, message):
    status, _, err = cli("train", *MICRO_FLAGS, *flags)
    assert status == 1 and message in err and not Path("runs").exists()


def test_an_unreadable_image_is_found_early_or_skipped_on_request(capfd):
    photos("photos/train", "ab"), photos("photos/val", "b")
    Path("photos/val/b/2.png").write_bytes(b"junk")
    with pytest.raises(archspec.InputError, match=r"(?s)val/b/2.png.*skip_unreadable"):
        run(data="photos")
    assert not Path("run").exists()
    run(steps=2, data="photos", skip_unreadable=True)
    assert "Skipping photos/val/b/2.png" in capfd.readouterr().err


def test_a_run_that_never_saved_is_not_replaced_by_another():
    run(steps=2)
    shutil.rmtree("run/checkpoints"), Path("run/loss.png").unlink()
    with pytest.raises(archspec.InputError, match=r"train.lr: 0.003 then"):
        run(lr=0.1)
    assert column(run(steps=3), "step") == [1, 2, 3]


def test_a_checkpoint_of_a_later_release_is_left_alone():
    run(steps=2, checkpoint_every=1)
    newest = checkpoints(Path("run"))[-1]
    newest.write_bytes(later := newest.read_bytes().replace(rb"{\"format\":1", rb"{\"format\":9"))
    with pytest.raises(archspec.InputError, match="upgrade archspec"):
        run()
    assert newest.read_bytes() == later


def test_a_run_or_a_model_file_is_a_spec(cli):
    run(steps=2)
    assert cli("train", "run", "--steps=3")[:2] == (0, "run\n") and column("run", "step") == [
        1,
        2,
        3,
    ]
    assert "are the same" in cli("diff", "run", checkpoints(Path("run"))[-1])[1]
    with pytest.raises(archspec.InputError, match=r"no weights that fit embed.widen"):
        run("wider", params={"width": 32}, init="run", freeze="embed")


def test_a_signal_in_the_last_step_is_not_lost(cli, after_step):
    after_step(2, lambda _: signal.raise_signal(signal.SIGUSR1))
    command = (
        "train",
        *MICRO_FLAGS,
        "--steps=2",
        "--set=sample.steps=1",
        "--set=classes=12",
        "--out=run",
    )
    assert cli(*command)[0] == 75 and cli("train", "run")[0] == 0


@pytest.mark.parametrize("freeze", [[], ["body"]])
def test_where_memory_is_short_a_checkpoint_is_written_without_a_copy(monkeypatch, freeze):
    copies, state_of = [], loop.state_of
    monkeypatch.setattr(loop, "state_of", lambda t, copy: copies.append(copy) or state_of(t, copy))
    run("roomy", checkpoint_every=5, freeze=freeze)
    step = step_estimate(archspec.load("roomy"), Execution(torch.device("cpu"), "fp32", False), 1)
    stored = sum(x.nbytes for weights in state("roomy").values() for x in weights.values())
    assert step.checkpoint_bytes(step.plan()) == pytest.approx(stored, rel=0.01)
    monkeypatch.setattr(Device, "usable_bytes", step.peak_bytes(step.plan()) + stored / 2)
    run("short", checkpoint_every=5, freeze=freeze)
    assert copies == [True, True, False] + [False] * 3
    torch.testing.assert_close(state("short"), state("roomy"), rtol=0, atol=0)


def test_a_gpus_checkpoint_must_fit_main_memory(monkeypatch):
    step = StepEstimate(archspec.load("jit_l32"), GPUS["h100"], Mode(2, True, True, True, True))
    monkeypatch.setattr(memory, "main_memory", lambda: 4 * 2**30)
    with pytest.raises(archspec.InputError, match="a checkpoint needs about 9 GiB of main memory"):
        memory.check_checkpoint_fits(step, step.plan())
