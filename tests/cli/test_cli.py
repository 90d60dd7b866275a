"""What every command has in common: help, mistakes, pipes and logs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from small_runs import photos
from support import MICRO_FLAGS, parse_command
from typer.main import get_command

import archspec
from archspec import launch
from archspec.cli import app


def commands(group, path=()):
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


@pytest.mark.parametrize("path", list(commands(get_command(app))), ids=" ".join)
def test_help_has_an_example_that_parses(cli, path):
    status, out, _ = cli(*path, "--help")
    [example] = re.findall(r"Example: (.*?)\n\n", out, re.DOTALL)
    words = shlex.split(example.partition(">")[0])
    assert status == 0 and words[: len(path) + 1] == ["archspec", *path]
    parse_command(words[1:])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("trian", 2, "'train'"),
        ("info", 2, "Missing argument 'SPEC'"),
        ("info jit_b16 --jsn", 2, "--json"),
        ("train --lr 1e-3", 2, "Write --set train.lr=VALUE."),
        ("sample run --precision fp32", 2, "Write --set sample.precision=VALUE."),
        ("sample run --lr 1", 2, "See `archspec sample --help`."),
        ("train --batch_size 8", 2, "Write --batch-size."),
        ("train --gpus 2", 2, "Write --devices."),
        ("study run fashion_table5 --seed 2", 2, "Write --seeds."),
        ("train --resume", 2, "resumes by itself"),
        ("train --steps many", 2, "--steps"),
        ("train --steps", 2, "requires an argument"),
        ("sample run --out a.png --n 0", 2, "--n"),
        ("analyze", 2, "trajectory"),
        ("pack digits --out p --size big", 2, "write it as 256"),
        ("train --steps 0", 1, "--steps 0: `steps` cannot be 0"),
        ("train --device tpu", 1, "there is no device `tpu`"),
        ("train --data nowhere", 1, "there is no file or folder nowhere"),
        ("train --plugin nowhere.py", 1, "no such Python file"),
        ("info nowhere.yaml", 1, "there is no file nowhere.yaml"),
        ("info .", 1, "is a folder"),
        ("info jit_b16 --set params.width=8", 1, "unknown parameter"),
        ("compile --out model.py", 2, "name a folder"),
        ("sample nowhere --out a.png", 1, "nowhere does not exist"),
        ("export . --out a.py", 1, "holds no checkpoint"),
        ("import-jit nowhere --out a.safetensors", 1, "there is no file nowhere"),
        ("study plan nowhere", 1, "unknown study `nowhere`"),
        ("draw jit_tiny --out a.jpg", 1, "cannot draw a .jpg"),
        (f"compile jit_tiny --out {'x' * 300}", 1, "File name too long"),
    ],
)
def test_a_mistake_gives_one_line_and_at_most_a_hint(cli, tmp_path, line, status, message):
    found, out, err = cli(*line.split())
    first, *rest = err.splitlines()
    assert (found, out) == (status, "") and message in first
    assert [text[:8] for text in rest] in ([], ["  hint: "]) and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("package", ["tensorboard", "wandb"])
def test_a_missing_optional_package_gives_its_install_command(package):
    line = f"train --set=train.{package}={'true' if package == 'tensorboard' else 'pixels'}"
    code = f"""
import sys
class Without:
    def find_spec(self, name, *_):
        if name == {package!r} and sys._getframe(2).f_code.co_name != "find_spec":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Without())
import archspec.cli
archspec.cli.main()
"""
    done = subprocess.run(
        [sys.executable, "-c", code, *line.split()], capture_output=True, text=True
    )
    assert done.stderr.endswith(f": run `{sys.executable} -m pip install {package}`\n")
    assert done.stderr.startswith(f"this needs {package}") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("line", ["info pixelu_h16 --json", "check jit_tiny"])
def test_a_reader_that_leaves_early_causes_no_message(line):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "archspec", *line.split()], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
@pytest.mark.parametrize("line", [["train", *MICRO_FLAGS, "--steps=2"], ["draw", "jit_tiny"]])
def test_a_log_gets_plain_lines_and_a_pipe_the_result_alone(tmp_path, line):
    done = subprocess.run([sys.executable, "-m", "archspec", *line], capture_output=True)
    assert (tmp_path / done.stdout.decode().strip()).exists()
    assert not re.search(rb"[\x1b\r]|(?i:warn|error)", done.stderr), done.stderr


def test_the_version(cli):
    assert re.fullmatch(r"archspec \d+\.\d+\S*\n", cli("--version")[1])


@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_messages():
    command = [sys.executable, "-m", "archspec", "train", *MICRO_FLAGS, "--steps=2", "--out=run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stderr.close()
        assert (process.stdout.read(), process.wait()) == (b"run\n", 0)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("check jit_tiny --set train.learning_rate=1", "`lr`"),
        ("check jit_tiny --set learning_rate=1", "`train.lr`"),
        ("check jit_tiny --set resolution=64", "`image_size`"),
        ("train --max-grad-norm 1", "--set train.grad_clip=VALUE"),
        ("sample run --guidance_scale 2", "Write --cfg"),
        ("study mine.yaml", "plan, run, report"),
    ],
)
def test_other_tools_words_lead_to_ours(cli, command, advice):
    status, _, err = cli(*command.split())
    assert status and advice in err


def test_an_existing_file_is_refused_before_the_model_is_read(cli, write):
    assert "--force" in cli("sample", "no-such-run", "--out", write("", "grid.png"))[2]


def test_memory_alone_describes_a_gpu(cli):
    small, large = (cli("info", "jit_h16", f"--device=memory={gib}")[1] for gib in (24, 48))
    assert "does not fit" in small and "Training fits" in large


def test_outputs_that_an_edit_leaves_unread_are_noted(cli):
    for command in "info", "diff":
        out = cli(command, "jit_tiny", "--set=ffn.in=[mod1]")[1]
        assert "the outputs shift2, scale2 of body[0].m and 3 more nodes" in out
    assert "nothing reads" not in cli("info", "jit_tiny")[1]


def test_a_plan_checks_the_number_of_samples(cli, write):
    study = write("base: jit_tiny\nrows: {a: {}}\nset: {score.samples: 8}")
    assert "mine.yaml:3:22: `score.samples` must be 10" in cli("study", "plan", study)[2]
    assert cli("study", "plan", study, "--set=score.samples=10")[0] == 0


@pytest.mark.parametrize(
    ("load", "stated", "policy"),
    [
        ("1.9 0 0 3/80 7", {}, "PASSIVE"),
        ("1.9 0 0 3/80 7", {"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE"),
        ("1.9 0 0 1/80 7", {}, None),  # a run that has just ended
        ("0.1 0 0 3/80 7", {}, None),  # a shell that is starting a pipeline
    ],
)
def test_threads_sleep_only_on_busy_cores(monkeypatch, write, load, stated, policy):
    monkeypatch.setattr(os, "environ", environment := dict(stated))
    monkeypatch.setattr(launch, "cores", os.cpu_count)
    launch.yield_busy_cores(Path(write(load, "loadavg")))
    assert environment.get("OMP_WAIT_POLICY") == policy


def test_info_and_diff_count_with_the_datas_classes(cli):
    data, params = (
        f"--data={photos('photos', 'abc')}",
        archspec.load("jit_tiny", classes=3).graph.cost.params,
    )
    assert f"{params:,}" in cli("info", "jit_tiny", data)[1]
    assert f"{params:,}" in cli("diff", "jit_tiny", "--set=width=48", data)[1]


def test_info_shows_what_each_node_reads(cli):
    out = cli("info", "uvit_tiny", "--depth=1")[1]
    assert re.search(r"\n  fuse .* x, skip\n", out), out
