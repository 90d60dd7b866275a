"""The worked example of docs/extending.md. Each command has a process of its own, as for a user."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from small_runs import state
from support import ROOT

EXAMPLES = ROOT / "docs" / "examples"


def command(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.slow
def test_a_plugin_is_checked_counted_compiled_trained_and_sampled():
    shutil.copy(EXAMPLES / "my_plugin.py", ".")
    script = f"""
from archspec.cli import app
spec = {str(EXAMPLES / "mixer.yaml")!r}
for line in (
    ["check", spec, "--trace"],
    ["compile", spec],
    ["train", spec, "--steps=20", "--batch-size=4", "--set=sample.steps=1", "--out=run"],
    ["sample", "run", "--n=2", "--steps=2", "--out=grid.png"],
):
    assert not app([*line, "--plugin", "my_plugin.py"], standalone_mode=False)
from generated.mixer import Mixer
"""
    done = command("-c", script)
    assert done.returncode == 0 and "as traced" in done.stdout, done.stderr
    layer = "TokenMixLayer(tokens=prefix + grid[0] * grid[1], rank=16)"
    assert layer in Path("generated/mixer.py").read_text()
    first, last = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert last["loss"] < first["loss"] and Path("grid.png").exists()
    # Neither the spec nor the checkpoint loads the file that lies beside them.
    refused = command("-m", "archspec", "sample", "run", "--out=again.png")
    assert refused.returncode == 1 and "unknown op `token_mix`" in refused.stderr
    assert "--plugin FILE" in refused.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.py", "no such Python file"), ("my-ops.py", "cannot import"), ("json.py", "rename it")],
)
def test_a_wrong_plugin(cli, write, monkeypatch, name, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("", "my-ops.py"), write("", "json.py")
    status, _, err = cli("check", "jit_tiny", "--plugin", name)
    assert status == 1 and message in err


STATEFUL = """
import torch, archspec

class StatefulLayer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.calls = torch.nn.BatchNorm1d(width), torch.nn.Buffer(torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return self.norm(x.mT).mT

class Stateful(archspec.Op):
    def infer(self, x: archspec.Tokens):
        return x

    def cost(self, x):
        return archspec.Cost(params=2 * x.width)

    def emit(self, x):
        return archspec.Layer(StatefulLayer, x.width)
"""


@pytest.mark.slow
def test_a_frozen_layers_buffers_are_held_and_the_others_are_saved(write):
    write(STATEFUL, "stateful.py")
    script = """
import stateful
from small_runs import run
settings = {"params": {"norm": "stateful"}, "val_every": 2, "precision": "fp32"}
run("base", steps=3, **settings)
for steps in (2, 5):
    run(steps=steps, init="base", freeze="head", **settings)
"""
    done = command("-c", f"import sys; sys.path.append({str(ROOT / 'tests')!r}){script}")
    assert done.returncode == 0, done.stderr
    before, after = state("base")["ema 0.9999"], state("run")["raw"]
    same = {key for key in after if torch.equal(before[key], after[key])}
    assert (
        same == {key for key in after if key.startswith("head.")} >= {"head.norm.norm.running_mean"}
    )
    assert before["head.norm.calls"] > 3


@pytest.mark.slow
def test_layers_that_share_weights_keep_their_own_buffers(write):
    write(STATEFUL, "stateful.py")
    script = """
import stateful
from small_runs import run
params = {"norm": "stateful", "edit": {"norm1": {"shared": True}}}
for steps in (2, 3):
    run(params=params, steps=steps, precision="fp32")
"""
    done = command("-c", f"import sys; sys.path.append({str(ROOT / 'tests')!r}){script}")
    assert done.returncode == 0, done.stderr
    saved = state("run")["raw"]
    weights = [key for key in saved if key.endswith("norm1.norm.weight")]
    first, *others = (x for key, x in saved.items() if key.endswith("norm1.norm.running_mean"))
    assert weights == ["body.down.0.stage.0.norm1.norm.weight"]
    assert [torch.equal(first, other) for other in others] == [False, False]
