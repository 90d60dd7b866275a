"""A stored result is reused exactly when nothing that it depends on has changed."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from array import array
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image as Pillow
from small_runs import photos, run, state
from support import MICRO, ROOT, in_long_run, randomised

import archspec
from archspec.api import changed, overrides_of
from archspec.spec.recipe import GUIDE_FIELDS, Sample, Train
from archspec_runtime import load_model, save_model, train
from archspec_runtime.data import file_stats, hashes
from archspec_runtime.data.sources import open_data
from archspec_runtime.data.spec_data import training_data
from archspec_runtime.sampling.shards import SamplingJob
from archspec_runtime.store.identity import run_identity
from archspec_runtime.store.plugin_sources import source_of
from archspec_runtime.training.optimizer import Muon
from archspec_runtime.training.run_lookup import candidate_runs

BASE = {"data": "photos", "steps": 5, "batch_size": 6, "schedule": "constant", "warmup_steps": 2}
BASE |= {"precision": "fp32", "val_every": 0, "ema": [0.1], "lr": 0.02, "grad_clip": 0}
# For every field, values that change the weights and values that do not.
FIELDS = {
    "data": ["copy", "copy.tar", "repainted", "relabelled", "renamed"],
    "val_data": ["repainted"],
    "skip_unreadable": [True],
    "flip": [True, False],
    "seed": [0, 1],
    "init": ["start.safetensors"],
    "freeze": ["embed", "cond"],
    "steps": [6],
    "epochs": [5, 4.5, 6],
    "max_minutes": [60],
    "batch_size": [5],
    "accumulation": [2],
    "process": ["flow", "edm"],
    "predict": ["x", "v"],
    "times": ["cosine"],
    "sigma_data": [1],
    "weighting": ["snr"],
    "instant_share": [0.1],
    "uniform_share": [0.9],
    "max_guidance": [2],
    "guidance_power": [3],
    "time_mean": [0],
    "time_std": [1],
    "noise_scale": [1, 2],
    "floor": [0.05, 0.9],
    "label_dropout": [0.1, 0.6],
    "losses": [
        {"flow": {"kind": "pseudo_huber"}},
        {"repa": {"weight": 3}},
        {"flow": {"weight": 0}, "other": {}},
        {"more": {"kind": "pseudo_huber"}},
    ],
    "optimizer": ["muon"],
    "lr": [0.01],
    "schedule": ["cosine", "cooldown"],
    "cooldown": [0.5],
    "min_lr": [0.001],
    "warmup_steps": [3],
    "warmup_epochs": [2, 3],
    "betas": [[0.5, 0.95], [0.9, 0.95]],
    "weight_decay": [0, 0.5],
    "grad_clip": [1e-7],
    "ema": [[0.2]],
    "ema_widths": [[0.1]],
    "snapshot_every": [2],
    "precision": ["bf16"],
    "compile": [False],
    "kernels": ["torch"],
    "activation_checkpointing": [True],
    "parallel": ["fsdp"],
    "workers": [2],
    "log_every": [1],
    "tensorboard": [True],
    "wandb": [None],
    "val_every": [2],
    "val_images": [3],
    "sample_every": [3],
    "score_every": [0],
    "checkpoint_every": [2],
    "keep_checkpoints": [1],
}
PARAMS = {
    "image_size": [[8, 8], 16],
    "channels": [1],
    "classes": [2, 3, 0],
    "patch": [4],
    "width": [24],
    "heads": [1],
    "depths": [[1, 2, 1]],
    "widths": [[16, 16], [16, 24]],
    "bottleneck": [0],
    "norm": ["layer_norm", {"op": "rms_norm", "eps": 1e-6}],
    "attention": [{"op": "attention", "rope": "none"}, {"op": "attention", "window": 0}],
    "mlp": ["geglu", "twin", {"op": "swiglu", "activation": "gelu"}],
    "block_op": [{"op": "jit_block", "heads": 2}],
    "dropout": [0, 0.3],
    "dropped": [[0]],
    "context_tokens": [2],
    "context_start": [0],
    "repa_depth": [1],
    "repa_width": [8],
    "repa_projector": ["mlp"],
    "levels": [1],
    "skip": ["add"],
    "downsample": ["max_pool"],
}
SPEC = """
extends: pixelu_tiny
sample: {steps: 1}
modules:
  twin:  # swiglu under another name, and without its dropout
    params: {dropout: 0.0}
    nodes:
      up:   {op: linear, width: 2 * (8 * $x.width // 3)}
      gate: {op: glu}
      down: {op: linear, width: $x.width}
"""
CHANGES = [{"train": {name: value}} for name, values in FIELDS.items() for value in values]
CHANGES += [{name: value} for name, values in PARAMS.items() for value in values]
CHANGES += [{"sample": {"cfg": 5}}, {"score": {"samples": 20}}]
STARTS = [{}, {"train": {"schedule": "cosine"}}, {"classes": 0}, {"train": {"optimizer": "muon"}}]


def test_every_field_and_parameter_is_tried():
    assert FIELDS.keys() == Train.model_fields.keys()
    assert PARAMS.keys() == archspec.load("pixelu_tiny").graph.params.keys()


@pytest.fixture
def lab(write, monkeypatch):
    # Muon works in bf16, which would turn accumulation's rounding into a change of the weights.
    monkeypatch.setattr(Muon, "dtype", torch.float32)
    photos("photos", "ab")
    for name in ("copy", "repainted", "relabelled", "renamed"):
        shutil.copytree("photos", name)
    shutil.make_archive("copy", "tar", "photos")
    Pillow.new("RGB", (14, 9)).save("repainted/b/1.png")
    Path("relabelled/a/2.png").rename("relabelled/b/!.png"), Path("renamed/b").rename("renamed/c")
    save_model(randomised(archspec.build("pixelu_tiny", **MICRO)), "start.safetensors")
    write(SPEC)


def outcome(*changes):
    """The identity, and the weights that it stands for."""
    settings = [*overrides_of(change) for change in (MICRO, {"train": BASE}, *changes)]
    spec = changed("mine.yaml", settings)  # `load` refuses those that change nothing
    new = candidate_runs(spec, training_data(spec))[0]
    sets = state(train(spec, tempfile.mkdtemp(dir="."), "cpu"))
    weights = {
        f"{name}/{key}": x
        for name in sets
        if name[:3] in ("raw", "ema")
        for key, x in sets[name].items()
    }
    return run_identity(new.spec, new.inputs), weights


def assert_changes_together(before, after):
    (old, a), (new, b) = before, after
    is_alike = {k: x.shape for k, x in a.items()} == {k: x.shape for k, x in b.items()}
    is_same = is_alike and all(torch.allclose(a[key], b[key], atol=3e-4, rtol=0) for key in a)
    assert (old == new) == is_same


@pytest.mark.slow
@settings(max_examples=12)
@given(start=st.sampled_from(STARTS), change=st.sampled_from(CHANGES))
def test_the_identity_changes_exactly_when_the_weights_do(lab, start, change):
    assert_changes_together(outcome(start), outcome(start, change))


@pytest.mark.slow
@pytest.mark.parametrize("process", ["edm", "mean_flow"])
def test_the_same_for_the_fields_of_each_process(lab, write, process, subtests):
    write(SPEC.replace("pixelu_tiny", "[pixelu_tiny, lib/mean_flow]"))
    start = {"train": {"process": process, "init": "start.safetensors"}}
    before, names = outcome(start), list(FIELDS)
    for name in [*names[names.index("predict") : names.index("time_mean")], "floor"]:
        with subtests.test(name):
            assert_changes_together(before, outcome(start, {"train": {name: FIELDS[name][-1]}}))


@pytest.mark.slow
@pytest.mark.parametrize("start", [STARTS[0], *in_long_run(STARTS[1:])], ids=str)
def test_the_same_for_every_change(lab, start, subtests):
    before = outcome(start)
    for change in CHANGES:
        with subtests.test(str(change)):
            assert_changes_together(before, outcome(start, change))


SAMPLER = {"solver": "heun", "steps": 3, "cfg": 3, "cfg_interval": (0.3, 1), "internal": 0.5}
SAMPLER |= {"internal_interval": (0.5, 1), "internal_output": "prediction", "floor": 0.6}
SAMPLER |= {"precision": "bf16", "compile": False, "kernels": "torch", "sigmas": (0.5, 5)}
SAMPLER |= {"autoguidance": 3, "autoguidance_interval": (0.5, 1), "guide": "b.safetensors"}
SAMPLER |= {"guide_step": 4, "guide_ema_width": 0.07}


@pytest.mark.parametrize("field", sorted(Sample.model_fields.keys() - {"autoguidance"}))
def test_a_scores_identity_changes_exactly_when_the_samples_do(field):
    start = {"steps": 4, "precision": "fp32", "internal_interval": (0, 1)}
    model = randomised(archspec.build("pixsgr_tiny", image_size=16, sample=start))
    assert_same_exactly_when_samples_are(model, model.spec.sample, field)


@pytest.mark.parametrize("field", sorted(GUIDE_FIELDS))
def test_the_same_with_autoguidance(field):
    model = load_model(run(snapshot_every=4, lr=0.05))
    save_model(randomised(archspec.build(model.spec)), "b.safetensors")
    start = {"steps": 3, "autoguidance": 2, "guide": "run/checkpoints/step-00000004.safetensors"}
    start |= {"guide": "run"} if field == "guide_step" else {}
    assert_same_exactly_when_samples_are(model, model.spec.sample.model_copy(update=start), field)


def assert_same_exactly_when_samples_are(model, recipe, field):
    recipes = recipe, recipe.model_copy(update={field: SAMPLER[field]})
    a, b = (SamplingJob(model, own, [0, 1], 0) for own in recipes)
    is_same = (a.in_memory(torch.device("cpu")) == b.in_memory(torch.device("cpu"))).all()
    assert (a.identity() == b.identity()) == is_same


@pytest.mark.parametrize(
    ("text", "old", "new", "counts"),
    [
        ("def f():\n    from NAME_helper import g\n    return g()", "return 1", "return 2", True),
        (
            "lazy import NAME_helper\ndef f():\n    return NAME_helper.g()",
            "return 1",
            "return 2",
            True,
        ),
        ("found = []\nfound.insert(0, lambda x: x**2)\n[f] = found", "**2", "**3", True),
        ("def f(spec):\n    return spec\nspec = 100", "100", "200", False),
        ("TABLE = {}\nTABLE[0] = 100\ndef f():\n    return TABLE", "100", "200", True),
    ],
)
def test_what_counts_as_a_plugins_code(monkeypatch, text, old, new, counts):
    name, found = f"plugin_{abs(hash(text))}", []
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for change in (old, new):
        for file, content in {name: text, f"{name}_helper": "def g():\n    return 1"}.items():
            Path(f"{file}.py").write_text(content.replace(old, change).replace("NAME", name))
        monkeypatch.syspath_prepend(Path.cwd())
        sys.modules.pop(name, None)
        found.append(source_of(importlib.import_module(name).f))
    assert (found[0] != found[1]) == counts


@pytest.mark.slow
@settings(max_examples=10)
@given(index=st.integers(0, 639), place=st.integers(1, 12))
def test_any_byte_of_any_image_counts(monkeypatch, index, place):
    monkeypatch.setattr(hashes, "_SETTLED_NS", 0)
    if not Path("many").exists():
        Path("many").mkdir()
        for number in range(640):
            Pillow.new("RGB", (2, 2), number).save(f"many/{number:03d}.ppm")
        run(steps=1, data="many")
    path = Path(f"many/{index:03d}.ppm")
    content, times = bytearray(path.read_bytes()), path.stat()
    for is_changed in (True, False):
        content[-place] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        if is_changed:
            with pytest.raises(archspec.InputError, match="not those it was trained on"):
                run(steps=1, data="many")
    run(steps=1, data="many")


def test_unchanged_files_are_not_read_again(monkeypatch):
    monkeypatch.setattr(hashes, "_SETTLED_NS", 0)
    before, read, scan = open_data(photos("photos", "ab")).images.content_hash(), [], hashes._scan
    monkeypatch.setattr(hashes, "_scan", lambda path: read.append(path) or scan(path))
    assert open_data("photos").images.content_hash() == before and not read
    Pillow.new("RGB", (14, 9)).save("photos/b/1.png")
    assert open_data("photos").images.content_hash() != before and read == [b"photos/b/1.png"]


def test_a_list_shared_among_processes_keeps_its_order(monkeypatch):
    monkeypatch.setattr(file_stats, "_CHUNK", 3)
    names = [b"caf\xc3\xa9 %d" % size for size in range(10)]
    for size, name in enumerate(names):
        Path(name.decode()).write_bytes(bytes(size))
    found = array("Q", file_stats.statuses(b".", np.array([*names, b"gone"]), workers=2))
    assert list(found[1::3]) == [*range(10), 0]
    assert list(found[::3]) == [*(Path(name.decode()).stat().st_ino for name in names), 0]


@pytest.mark.slow
def test_an_unreadable_image_and_no_other_may_be_replaced():
    photos("photos", "ab", each=70)
    good = Path("photos/a/1.png").read_bytes()
    run("whole", data="photos", steps=20)
    Path("photos/a/1.png").write_bytes(b"junk")
    with pytest.raises(archspec.InputError, match="replace it under the same name"):
        run(data="photos", steps=20)
    Path("photos/a/1.png").write_bytes(good)
    shutil.copytree("photos", "more"), Path("more/a/2.png").write_bytes(good)
    with pytest.raises(archspec.InputError, match="not those it was trained on"):
        run(data="more", steps=20)
    torch.testing.assert_close(state(run(data="photos", steps=20)), state("whole"), rtol=0, atol=0)


@pytest.mark.slow
def test_a_fine_tuned_run_follows_its_start_and_outlives_it(cli):
    run("base", steps=2)
    first = run(None, init="base", steps=2)
    shutil.copytree("base", "moved")
    assert run(None, init="moved", steps=2) == first
    run("base", steps=3)
    assert run(None, init="base", steps=2) != first
    assert cli("train", first, "--steps=3")[0] == 0


def test_a_run_is_not_scored_against_other_images_of_the_same_name(cli, scoring):
    run(steps=1, data=photos("photos", "ab", each=6))
    Pillow.new("RGB", (14, 9)).save("photos/b/1.png")
    assert "--reference DATA" in cli("score", "run")[2]


PLUGIN = (ROOT / "docs/examples/my_plugin.py").read_text().replace(".mT)).mT", ".mT)).mT * gain()")
PLUGIN += "\nfrom helpers import gain\n"
HELPERS = "GAIN = 1\ndef gain():\n    return GAIN\ndef unused():\n    return 0\n"
EDITS = [
    ("# (batch, tokens, width)", "# another comment", False),
    ("as in MLP-Mixer", "in other words", False),
    ("step / 2 * velocity", "step / 3 * velocity", False),  # the solver
    ("return 0", "return 1", False),
    ("* gain()", "* gain() * 2", True),
    (".abs() **", ".square() **", True),
    ("GAIN = 1", "GAIN = 2", True),
]


@pytest.mark.slow
def test_a_plugins_code_counts_and_its_comments_do_not():
    """Each in a forked process, since a plugin is loaded once."""
    script = f"""
import json, os, pathlib, sys, archspec, archspec_runtime.training.setup, matplotlib.figure
from small_runs import MICRO, RECIPE, state, train
sys.dont_write_bytecode = True
for number, (old, new, _) in enumerate([("", "", False), *{EDITS!r}]):
    if os.fork():
        os.wait()
        continue
    for name, text in {{"my_plugin": {PLUGIN!r}, "helpers": {HELPERS!r}}}.items():
        pathlib.Path(f"{{name}}.py").write_text(text.replace(old, new))
    import my_plugin
    options = MICRO | {{"depths": [1], "train": RECIPE | {{"steps": 4}}, "sample": {{"steps": 1}}}}
    del options["heads"]  # a mixer has none
    weights = state(train("mixer.yaml", str(number), **options))["raw"]
    total = sum(x.sum().item() for x in weights.values())
    try:
        print(json.dumps([total, str(train("mixer.yaml", **options))]), flush=True)
    except archspec.InputError as error:
        print(json.dumps([total, str(error)]), flush=True)
    os._exit(0)
"""
    shutil.copy(ROOT / "docs/examples/mixer.yaml", ".")
    environment = os.environ | {
        "PYTHONPATH": f"{ROOT / 'tests'}:{os.environ.get('PYTHONPATH', '')}"
    }
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    (weights, folder), *edited = map(json.loads, done.stdout.splitlines())
    for (_, _, counts), (now, said) in zip(EDITS, edited, strict=True):
        assert (now != weights) == counts, done.stderr
        assert "my_plugin.py, has changed" in said if counts else said == folder
