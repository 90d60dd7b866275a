"""A model with shared weights as it is trained, fine-tuned and exported."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from shared_weights import (
    USES,
    build,
    count,
    settings_of,
    sharing,
    tied_by_assignment,
)
from small_runs import RECIPE, column, run, state
from support import example_inputs, flags
lazy from diffusers import DiffusionPipeline

import archspec
from archspec_runtime import load_model, save_model
from archspec_runtime.store.ema import ema_decay
from archspec_runtime.store.identity import ContentHashes, run_identity
from archspec_runtime.training.initial_model import starting_model
from archspec_runtime.training.optimizer import Optimizer

EXACT = {"precision": "fp32", "batch_size": 7}


@pytest.mark.slow
def test_a_run_s_identity_sees_ties_and_what_they_freeze():
    def identity(*selectors, **train):
        spec = archspec.load("pixelu_tiny", **sharing(*selectors), train=train)
        return run_identity(spec, ContentHashes())

    assert len({identity(*chosen)["model"] for chosen in ([], ["attn"], ["body.middle"])}) == 3
    assert identity("attn", "body.middle") == identity("body.middle", "attn")
    frozen = [identity("body.middle", freeze=[f"body.middle[{i}]"]) for i in (0, 1)]
    assert frozen[0] == frozen[1] != identity("body.middle")


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_each_weight_is_clipped_decayed_updated_and_averaged_once(monkeypatch, optimizer):
    """Against torch's own optimisers on the plain model, given the gradients of each step."""
    steps, step = [], Optimizer.step

    def recorded(self, lr):
        before = {key: (p.detach().clone(), p.grad.clone()) for key, p in self.params.items()}
        steps.append((lr, before))
        step(self, lr)

    monkeypatch.setattr(Optimizer, "step", recorded)
    recipe = {"optimizer": optimizer, "weight_decay": 0.5, "grad_clip": 0.01, "lr": 0.01}
    run(params=sharing("attn"), steps=3, ema=[0.5], **recipe, **EXACT)
    plain, saved = tied_by_assignment(build(), [USES["attn"]]), state("run")
    params = dict(plain.named_parameters())
    assert params.keys() == saved["raw"].keys() == saved["ema 0.5"].keys()
    plain.load_state_dict({key: start for key, (start, _) in steps[0][1].items()}, strict=False)
    in_blocks = {k: p for k, p in params.items() if re.search(r"(stage|middle)\.\d", k)}
    muon = [p for p in in_blocks.values() if p.ndim == 2 and optimizer == "muon"]
    rest = [p for p in params.values() if p not in set(muon)]
    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in rest]
    theirs = [torch.optim.AdamW(groups, betas=plain.spec.train.betas)]
    if muon:
        theirs.append(torch.optim.Muon(muon, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"))
    ema = {key: param.detach().clone() for key, param in params.items()}
    for number, (lr, before) in enumerate(steps, 1):
        for key, (_, gradient) in before.items():
            params[key].grad = gradient
        norm = torch.nn.utils.get_total_norm([p.grad for p in params.values()])
        assert norm.item() == pytest.approx(0.01, rel=1e-3)
        for part in theirs:
            for group in part.param_groups:
                group["lr"] = lr
            part.step()
        ema = {k: x.lerp(params[k].detach(), 1 - ema_decay(0.5, number)) for k, x in ema.items()}
    torch.testing.assert_close(saved["ema 0.5"], ema)
    torch.testing.assert_close(saved["raw"], {k: p.detach() for k, p in params.items()})


def started_from(source, *selectors, **train):
    save_model(source, "m.safetensors")
    train |= {"init": "m.safetensors"}
    spec = archspec.load("pixelu_tiny", **sharing(*selectors), train=train)
    return starting_model(spec, [str(label) for label in range(10)], is_resumed=False).eval()


@pytest.mark.parametrize("selectors", [[], ["body.middle"]])
def test_init_gives_each_use_the_weights_that_it_had(capsys, selectors):
    source = build("body.middle", "attn")
    model, inputs = started_from(source, *selectors), example_inputs(source.spec)
    assert torch.equal(model(*inputs), source(*inputs))
    assert "not taken" not in (said := capsys.readouterr().err) and "new here" not in said


def test_init_says_which_weights_a_tie_leaves_out(capsys):
    source = build()
    model = started_from(source, "body.middle")
    assert torch.equal(model.body.middle[1].mod.weight, source.body.middle[0].mod.weight)
    assert re.search(r"not taken: .*body.middle\[1\]", capsys.readouterr().err)


@pytest.mark.parametrize(("frozen", "other"), [(0, 1), (1, 0)])
def test_freezing_one_use_freezes_all_and_says_so(capsys, frozen, other):
    model = started_from(build("body.middle"), "body.middle", freeze=[f"body.middle[{frozen}]"])
    still = {param for param in model.parameters() if not param.requires_grad}
    assert still == set(model.body.middle[0].parameters())
    assert re.search(rf"frozen too: .*body.middle\[{other}\]", capsys.readouterr().err)


def assert_exports_load(cli, monkeypatch, source, params):
    model = load_model(source)
    inputs = example_inputs(model.spec)
    for out in ("e.safetensors", "e.py", "folder"):
        assert cli("export", source, "--out", out)[0] == 0
    assert [count(load_file(p).values()) for p in Path("folder").rglob("*.safetensors")] == [params]
    found = importlib.util.spec_from_file_location("exported", "e.py")
    found.loader.exec_module(module := importlib.util.module_from_spec(found))
    assert not re.search(r"^(from|import) archspec", Path("e.py").read_text(), re.M)
    cache = str(Path("hf").absolute())
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", cache)
    pipeline = DiffusionPipeline.from_pretrained("folder", trust_remote_code=True)
    pipeline.save_pretrained("copy")
    again = DiffusionPipeline.from_pretrained("copy", trust_remote_code=True)
    for loaded in (load_model("e.safetensors"), module.load(), pipeline.denoiser, again.denoiser):
        assert count(loaded.parameters()) == params
        assert torch.equal(loaded(*inputs), model(*inputs))


def test_each_export_loads_with_the_counted_parameters(cli, monkeypatch):
    save_model(model := build("body.middle", "attn"), "m.safetensors")
    assert_exports_load(cli, monkeypatch, "m.safetensors", model.spec.graph.cost.params)


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["fsdp", "ddp"])
def test_two_ranks_train_and_one_resumes_and_exports(cli, monkeypatch, parallel):
    """One block is wholly another's, and all share their attention."""
    selectors = "body.middle", "attn"
    recipe = {"parallel": parallel, "accumulation": 2, "activation_checkpointing": True}
    recipe = flags("train", RECIPE | EXACT | recipe | {"steps": 6, "val_every": 3})
    command = [sys.executable, "-m", "archspec", "train", "pixelu_tiny", *settings_of(*selectors)]
    command += [*recipe, "--set=sample.steps=1", "--device=cpu", "--devices=2", "--out=run"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0 and f"{parallel} on 2 ranks" in done.stderr, done.stderr
    for out in ("run", "one"):
        run(out, sharing(*selectors), **EXACT)
    for name in ("loss", "grad_norm"):
        assert column("run", name) == pytest.approx(column("one", name), rel=1e-4)
    torch.testing.assert_close(state("run"), state("one"), rtol=0, atol=2e-3)
    plain = tied_by_assignment(build(), [USES["attn"], USES["body.middle"]])
    assert_exports_load(cli, monkeypatch, "run", count(plain.parameters()))
