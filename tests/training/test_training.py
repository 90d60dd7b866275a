import copy
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from small_runs import RECIPE, column, photos, run, state
from support import MICRO, MICRO_FLAGS, TINY, in_long_run

import archspec
from archspec_runtime import load_model, train
from archspec_runtime.store.checkpoints import checkpoints, newest_checkpoint
from archspec_runtime.store.ema import ema_decay
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.system.stopping import Stopped
from archspec_runtime.training.optimizer import Optimizer


@pytest.mark.slow
def test_the_run_folder(cli):
    flags = *MICRO_FLAGS, "--steps=25", "--batch-size=4", "--set=sample.steps=2"
    status, out, err = cli("train", *flags)
    folder = Path(out.strip())
    assert status == 0 and folder.match("runs/pixelu_tiny-????????"), err
    assert sorted(p.relative_to(folder).as_posix() for p in folder.rglob("[!.]*.*")) == [
        "checkpoints/step-00000025.safetensors",
        "loss.png",
        "metrics.jsonl",
        "record.json",
        "samples/step-00000025.png",
        "spec.yaml",
    ]
    assert column(folder, "step") == [10, 20, 25]
    assert sorted(column(folder, "seconds")) == column(folder, "seconds")
    assert (
        json.loads((folder / "record.json").read_text())[0]["versions"]["torch"]
        in torch.__version__
    )
    assert archspec.load(folder / "spec.yaml").graph.cost == load_model(folder).spec.graph.cost
    assert cli("train", *flags, "--steps=26", "--set=train.log_every=3")[1] == out
    assert cli("train", *flags, "--steps=1", "--seed=1")[1] != out


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_seven_steps_and_five_more_are_twelve(precision):
    settings = {
        "precision": precision,
        "ema": [0.9999, 0.5],
        "params": {"dropout": 0.3, "dropped": [1]},
    }
    run("whole", **settings)
    run("parts", steps=7, **settings)
    run("parts", **settings)
    torch.testing.assert_close(state("parts"), state("whole"), rtol=0, atol=0)
    assert column("parts") == column("whole")


def test_adamw_is_torchs_to_the_bit():
    spec = archspec.load("pixelu_tiny", **MICRO, train={"weight_decay": 0.1, "betas": [0.8, 0.9]})
    theirs = copy.deepcopy(ours := archspec.build(spec))
    groups = [
        {"params": [p for p in theirs.parameters() if (p.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, 0.1), (False, 0.0))
    ]
    optimizer, peer = Optimizer(ours, spec), torch.optim.AdamW(groups, 0.01, (0.8, 0.9), fused=True)
    for step in range(3):
        optimizer.zero_grad(), peer.zero_grad()
        pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
        for one, other in pairs[step::2]:  # the rest have no gradient, and take no step
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        optimizer.step(0.01), peer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_an_eager_run_does_not_import_the_compiler():
    recipe = {"steps": 2, "batch_size": 2, "val_images": 2}
    call = f"train('pixelu_tiny', 'run', 'cpu', **{MICRO}, train={recipe}, sample={{'steps': 1}})"
    code = f"import sys, archspec_runtime; archspec_runtime.{call}; print(*sys.modules)"
    assert "torch._dynamo" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.slow
def test_muon_takes_the_matrices_in_blocks_and_resumes_exactly():
    run("whole", optimizer="muon"), run("adamw")
    run("parts", optimizer="muon", steps=7), run("parts", optimizer="muon")
    whole = state("whole")
    torch.testing.assert_close(state("parts"), whole, rtol=0, atol=0)
    muon, adamw = whole["muon momentum_buffer"].keys(), whole["adamw exp_avg"].keys()
    assert not muon & adamw and muon | adamw == whole["raw"].keys()
    assert "body.middle.0.attn.qkv.weight" in muon and "head.out.weight" in adamw
    assert column("adamw")[-1] != column("whole")[-1] < column("whole")[0]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_saves_and_the_same_call_carries_on(after_step, number):
    run("whole", schedule="cosine", log_every=4)
    after_step(6, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(Stopped, match="Saved step 6"):
        run("parts", schedule="cosine", log_every=4)
    run("parts", schedule="cosine", log_every=4)
    torch.testing.assert_close(state("parts"), state("whole"), rtol=0, atol=0)
    assert column("parts") == column("whole")


@pytest.mark.slow
@pytest.mark.parametrize("predict", ["x", "v", "noise"])
def test_each_kind_of_prediction_learns(predict):
    wide = {"width": 32, "bottleneck": 16}  # noise must fit through, for all but x
    losses = column(run("run", wide, steps=160, batch_size=16, log_every=20, predict=predict))
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.slow
def test_accumulation_changes_nothing_but_rounding():
    run("one", precision="fp32"), run("three", precision="fp32", accumulation=3)
    for name in ("loss", "grad_norm"):
        assert column("three", name) == pytest.approx(column("one", name), rel=1e-4)


def test_gradients_are_clipped(after_step):
    norms = []
    after_step(
        3, lambda t: norms.append(torch.cat([p.grad.flatten() for p in t.params.values()]).norm())
    )
    run(steps=3, grad_clip=0.01)
    assert norms[0].item() == pytest.approx(0.01, rel=1e-3) and column("run", "grad_norm")[-1] > 0.1


def test_the_rate_warms_up_and_then_follows_its_schedule():
    def rates(**recipe):
        schedule = Schedule.of(archspec.load("jit_b16", train={"lr": 1, **recipe}).train, 2048)
        return [schedule.lr(step) for step in range(1, schedule.steps + 1)]

    assert rates(epochs=3, warmup_epochs=2) == [0.25, 0.5, 0.75, 1, 1, 1]
    cosine = rates(steps=5, warmup_steps=1, schedule="cosine", min_lr=0.2)
    assert cosine == pytest.approx([1, 1, 0.6 + 0.4 * 0.5**0.5, 0.6, 0.6 - 0.4 * 0.5**0.5])


@pytest.mark.slow
def test_an_average_forgets_the_start_of_a_short_run_and_is_the_papers_on_a_long_one():
    assert np.prod([ema_decay(0.9999, step) for step in range(500, 1001)]) < 0.01
    assert ema_decay(0.9999, 100_000) == 0.9999
    run(steps=6, checkpoint_every=1, keep_checkpoints=6, ema=[0.9999, 0.2], precision="bf16")
    history = [load_model(path, "raw").head.out.weight for path in checkpoints(Path("run"))]
    for decay in (0.9999, 0.2):
        average = history[0]
        for step, weights in enumerate(history[1:], 2):
            average = weights + min(decay, (step - 1) / (step + 8)) * (average - weights)
        torch.testing.assert_close(load_model("run", decay).head.out.weight, average)


def test_a_side_output_without_a_loss_is_left_out(after_step):
    grads = []
    after_step(1, lambda trainer: grads.append(trainer.model.repa.out.weight.grad))
    run(steps=2, params={"repa_depth": 1, "repa_width": 4}, losses={"repa": {"weight": 0}})
    assert grads == [None]


def test_divergence_keeps_the_last_good_checkpoint(after_step):
    after_step(5, lambda trainer: trainer.model.head.out.bias.data.fill_(float("nan")))
    with pytest.raises(archspec.InputError, match="stopped being finite at step 6"):
        run(checkpoint_every=4, keep_checkpoints=1, log_every=100)
    assert [path.stem for path in checkpoints(Path("run"))] == ["step-00000004"]


@pytest.mark.slow
def test_a_cut_checkpoint_is_reported_and_the_one_before_it_is_used(capsys):
    run("whole"), run(steps=8, checkpoint_every=4)
    newest = checkpoints(Path("run"))[-1]
    newest.write_bytes(newest.read_bytes()[:-10])
    run()
    assert f"{newest} is truncated" in capsys.readouterr().err
    torch.testing.assert_close(state("run"), state("whole"), rtol=0, atol=0)
    assert column("run", "step") == list(range(1, 13))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.1}, "train.lr: 0.003 then, 0.1 now"),
        ({"params": {"width": 32}}, "width: 16 then, 32 now"),
        ({"data": "photos"}, "not those it was trained on"),
    ],
)
def test_a_different_experiment_does_not_resume(change, message):
    photos("photos", "0123456789")
    run(steps=2)
    before = Path("run/spec.yaml").read_text()
    with pytest.raises(archspec.InputError, match=message):
        run(**change)
    assert Path("run/spec.yaml").read_text() == before


def test_a_folder_that_is_not_a_run_is_left_alone(write):
    write("mine", "run/notes.txt")
    with pytest.raises(archspec.InputError, match="is not a run"):
        run()
    assert list(Path("run").iterdir()) == [Path("run/notes.txt")]


@pytest.mark.slow
def test_the_data_sets_the_classes(capsys):
    model = load_model(
        run(steps=2, data=photos("photos", ["cat", "dog", "eel"]), params={"image_size": [8, 12]})
    )
    assert (model.spec.classes, model.class_names) == (3, ("cat", "dog", "eel"))
    assert "The data has 3 classes, so `classes` is 3, not 10" in capsys.readouterr().err
    assert load_model(run("flat", steps=2, data="photos/cat")).spec.classes == 0
    assert load_model(run("none", steps=2, data="photos", params={"classes": 0})).spec.classes == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set=classes=4"], "the model has 4 classes, but digits has 10"),
        (["--data=nowhere"], "there is no file or folder nowhere"),
        (["--steps=0"], "--steps 0: `steps` cannot be 0"),
        (["--device=tpu"], "no device `tpu`"),
        (["jit_b16"], "add --data"),
    ],
)
def test_mistakes_are_found_before_anything_is_written(cli, flags, message):
    status, _, err = cli("train", *flags)
    assert status == 1 and message in err and not Path("runs").exists()


def test_an_unreadable_image_is_named_and_costs_no_step(after_step):
    photos("photos", ["a", "b"], each=12)
    after_step(1, lambda _: Path("photos/b/1.png").write_bytes(b"junk"))
    with pytest.raises(archspec.InputError, match=r"photos/b/1\.png: cannot read") as caught:
        run(data="photos", steps=50)
    assert f"Saved step {newest_checkpoint(Path('run')).header.step}" in str(caught.value)


@pytest.mark.parametrize("name", TINY)
def test_each_family_trains_resumes_and_samples(name, trainable):
    recipe = {"batch_size": 2, "val_images": 2, "precision": "bf16"}
    for steps in (1, 2):
        train(trainable(name), "run", train=recipe | {"steps": steps}, sample={"steps": 1})
    assert column("run", "step") == [1, 2] and len(list(Path("run/samples").iterdir())) == 2


@pytest.mark.slow
def test_the_compiled_step_is_the_eager_one_and_resumes_exactly():
    run("eager", precision="fp32", compile=False)
    run("whole", precision="fp32", compile=True)
    run("parts", precision="fp32", compile=True, steps=7)
    run("parts", precision="fp32")
    assert column("whole") == pytest.approx(column("eager"), rel=1e-4)
    torch.testing.assert_close(state("parts"), state("whole"), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pixsgr_tiny", *in_long_run(["ddpm_unet_tiny"])])
def test_compiled_bf16_on_two_threads_resumes_exactly(name, request):
    """Threads that added into one gradient would do so in no fixed order."""
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    sizes = {"depths": [0, 1, 1], "top_k": [16], "context_start": 0} if "sgr" in name else {}
    sizes = sizes or {"depths": [1], "multipliers": [1]}
    for folder, steps in ("whole", 6), ("parts", 3), ("parts", 6):
        recipe = RECIPE | {"steps": steps, "compile": True, "precision": "bf16"}
        train(name, folder, "cpu", image_size=16, **sizes, train=recipe, sample={"steps": 1})
    torch.testing.assert_close(state("parts"), state("whole"), rtol=0, atol=0)
