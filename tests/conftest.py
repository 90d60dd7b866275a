import gc
import json
import os
import signal
import textwrap

import pytest
import torch
from captions import shapes, write_encoder
from hypothesis import HealthCheck, settings
from safetensors.torch import save_file
from support import MICRO_FLAGS, TEACHER, flags
lazy import timm

import archspec
from archspec.cli import app, main
from archspec_runtime.studies import runner
from archspec_runtime.training.trainer import Trainer

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.set_threshold(100_000)  # or looking through torch's objects is a tenth of the time
# The models are tiny, and pytest runs a process on each core.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, each run here would ignore it


def pytest_collection_finish():
    """The collector skips all that was imported. At exit, Triton would report that as leaks."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def write(tmp_path):
    """Write a file in the test's folder, and give its relative path."""

    def write(text, name="mine.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return name

    return write


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Gives its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        code = exit.value.code
        return (1, out, err + code) if isinstance(code, str) else (code, out, err)

    return run


@pytest.fixture
def after_step(monkeypatch):
    """Call `action(trainer)` once a trainer has taken this step."""

    def install(step, action):
        train_step = Trainer.train_step

        def advance_and_act(trainer, batches):
            values = train_step(trainer, batches)
            if trainer.step == step:
                action(trainer)
            return values

        monkeypatch.setattr(Trainer, "train_step", advance_and_act)

    return install


@pytest.fixture(scope="session")
def teacher_file(tmp_path_factory):
    """DINOv2 with registers and seeded weights."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("teacher") / "teacher.safetensors"
    save_file(timm.create_model(TEACHER, init_values=0.5).state_dict(), path)
    return str(path)


@pytest.fixture
def scoring(teacher_file):
    """A `score:` section that is quick and needs no download."""
    network = {"dinov2": TEACHER, "dinov2_weights": teacher_file, "dinov2_grid": 1}
    return {"metrics": "fd_dinov2", "samples": 12, "reference_images": 40, **network}


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A small text encoder in a folder, as the parameters of a spec with text name it."""
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder)
    return {"text_encoder": str(folder), "text_width": 8}


@pytest.fixture
def trainable(request):
    """A shipped spec at 16 pixels. One with text gets the small encoder, and data with captions."""

    def load(name):
        spec = archspec.load(name, image_size=16)
        if "text" not in spec.graph.inputs:
            return spec
        data = shapes(count=4)  # so that one batch has had each caption encoded
        return archspec.load(spec, **request.getfixturevalue("encoder"), train={"data": data})

    return load


@pytest.fixture
def small(scoring):
    """What shrinks any study of PixelU to a second's work."""
    short = {"steps": 4, "batch_size": 4, "val_images": 4, "val_every": 2, "log_every": 1}
    settings = *MICRO_FLAGS, *flags("train", short), *flags("score", scoring)
    return *settings, "--set=sample.steps=1", "--data=digits"


@pytest.fixture
def trained(monkeypatch):
    """Run tasks in this process, and count the steps that they take."""
    steps, train_step = [], Trainer.train_step

    class RankProcesses:
        def __init__(self, arguments, *_):
            try:
                self.status = app(arguments, standalone_mode=False, obj=arguments) or 0
            except archspec.InputError:
                self.status = 1

        def poll(self):
            return self.status

    monkeypatch.setattr(runner, "RankProcesses", RankProcesses)
    monkeypatch.setattr(Trainer, "train_step", lambda *a: steps.append(1) or train_step(*a))
    return steps


@pytest.fixture
def plan(cli):
    def plan(*arguments):
        status, out, err = cli("study", "plan", *arguments, "--json")
        assert status == 0, err
        return {row["name"]: row for row in json.loads(out)}

    return plan
