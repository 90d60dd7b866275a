import csv
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from archspec import InputError
from archspec.cli.options import overrides
from archspec.files import read_rows
from archspec_runtime.studies.result_store import ResultStore
from archspec_runtime.studies.rows import plan_study
from archspec_runtime.studies.tasks import run_task
from archspec_runtime.training.trainer import Trainer

RATES = [1e-5, 3e-2, 1e-4, 1e-2, 3e-5, 3e-4, 1e-6, 3e-3]
STUDY = """
    base: pixelu_tiny
    halving: {factor: 2}
    set: {train.warmup_steps: 0}
    grid: {train.lr: %s}
"""


@pytest.fixture
def settings(small):
    return *small, "--set=train.steps=8", "--set=train.val_every=100"


@pytest.fixture
def table(cli, settings):
    def table(*more, study="mine.yaml"):
        status, _, err = cli("study", "report", study, *settings, *more, "--out=report")
        assert status == 0, err
        return list(csv.DictReader(Path("report/table.csv").read_text().splitlines()))

    return table


def lengths(rows):
    return {float(row["grid_train.lr"]): (row["steps"], row["state"]) for row in rows}


@pytest.mark.slow
def test_the_best_go_on_and_end_as_in_the_full_grid(cli, settings, table, trained, write):
    study = write(STUDY % RATES)
    assert "50% of the full grid" in cli("study", "plan", study, *settings)[1]
    status, out, err = cli("study", "run", study, *settings)
    assert status == 0 and len(trained) == 8 * 2 + 4 * 2 + 2 * 4, err
    assert (out.count("stopped at step 2"), out.count("stopped at step 4")) == (4, 2)
    rows = table()
    assert [row["steps"] for row in rows] == list("88442222")
    assert {float(row["grid_train.lr"]) for row in rows[4:]} == set(sorted(RATES)[:4])
    assert [bool(row["fd_dinov2"]) for row in rows] == [True] * 2 + [False] * 6
    finalists, *stopped = Path("report/table.tex").read_text().split(r"\midrule")[1:]
    assert "textbf" in finalists and len(stopped) == 2 and "textbf" not in "".join(stopped)

    best = [float(row["grid_train.lr"]) for row in rows[:2]]
    full = write((STUDY % best).replace("{factor: 2}", "false"), "full.yaml")
    cli("study", "run", full, *settings, "--runs=full")
    assert table("--runs=full", study=full) == rows[:2]


@pytest.mark.slow
def test_ranking_by_a_score_and_rows_that_tie(cli, settings, table, trained, write):
    text = (STUDY % [0.1, 0.03, 0.01]).replace("factor: 2", "by: fd_dinov2")
    write(text + "    rows: {a: {}, b: {train.log_every: 3}}\n")
    assert cli("study", "run", "mine.yaml", *settings, "--set=train.steps=6")[0] == 0
    rows = table("--set=train.steps=6")
    assert [row["steps"] for row in rows] == list("662222") and len(trained) == 10
    early = [read_rows(p)[0]["fd_dinov2"] for p in Path("runs").glob("*/scores.jsonl")]
    assert sorted(early)[1:] == sorted({float(row["fd_dinov2"]) for row in rows[2:]})


@pytest.mark.slow
def test_a_failed_row_neither_goes_on_nor_loses(cli, settings, table, trained, write, monkeypatch):
    study, train_step = write(STUDY % RATES[:3]), Trainer.train_step

    def failing(trainer, batch):
        if trainer.recipe.lr == 3e-2:
            raise InputError("a disk failed")
        return train_step(trainer, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", failing)
        assert cli("study", "run", study, *settings)[0] == 1
    assert lengths(table()) == {1e-4: ("8", "done"), 1e-5: ("4", "stopped"), 3e-2: ("", "failed")}
    assert re.search(r"0\.03 .* failed", Path("report/table.tex").read_text())
    assert cli("study", "run", study, *settings)[0] == 0
    assert lengths(table()) == {3e-2: ("8", "done"), 1e-4: ("8", "done"), 1e-5: ("4", "stopped")}


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("grid: {image_size: [16, 32]}\nhalving: true", "differ in the image size"),
        ("grid: {train.val_every: [0, 5]}\nhalving: true", "has no `val_loss`"),
        ("grid: {score.samples: [10, 99]}\nhalving: {by: fid}", "differ in score.samples"),
        ("grid: {width: [48, 96]}\nhalving: {by: fdi}", "fid"),
    ],
)
def test_what_cannot_be_ranked_is_refused_at_once(cli, write, rest, message):
    status, _, err = cli("study", "plan", write(f"base: jit_tiny\n{rest}"))
    assert status == 1 and err.startswith("mine.yaml:3:") and message in err, err


@pytest.mark.slow
def test_on_slurm_each_round_waits_for_the_one_before(
    cli, settings, table, trained, write, monkeypatch
):
    """Stand-ins write down what Slurm is asked. One task of the first round is lost."""
    study = write(STUDY % RATES)
    sbatch = (
        'n=$(ls | grep -c ^job); cat > job$n; echo "$@" > asked$n; echo Submitted batch job 7$n'
    )
    for name, text in {"sbatch": sbatch, "srun": 'printf "%s\\n" "$@"'}.items():
        Path(write(f"#!/bin/sh\n{text}", f"bin/{name}")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    assert cli("study", "run", study, *settings, "--slurm")[0] == 0
    waits = [re.findall(r"afterany:(\d+)", Path(f"asked{n}").read_text()) for n in range(3)]
    assert waits == [[], ["70"], ["71"]]
    for number, count in enumerate([8, 4, 2]):
        assert f"--array=0-{count - 1} " in Path(f"job{number}").read_text()
        for index in range(number == 0, count):
            job = os.environ | {"SLURM_ARRAY_TASK_ID": str(index)}
            words = subprocess.check_output(
                ["bash", f"job{number}"], env=job, text=True
            ).splitlines()
            assert cli(*words[words.index("study") :])[0] == 0
    rows = table()
    assert [row["steps"] for row in rows] == [*"8844", "", *"222"] and len(trained) == 30
    assert lengths(rows)[RATES[0]] == ("", "failed")


@pytest.mark.slow
@pytest.mark.long
def test_killed_at_random_moments_it_ends_with_the_same_table(cli, settings, table, trained, write):
    """The killed one runs two at a time, and the unbroken one in turn."""
    study, rng = write(STUDY % RATES[:4]), random.Random(0)
    more = "--set=train.steps=120", "--set=train.checkpoint_every=7", "--set=train.log_every=9"
    command = sys.executable, "-m", "archspec", "study", "run", study, *settings, *more
    assert cli(*command[3:], "--runs=unbroken", "--jobs=1")[0] == 0
    for number in signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL:
        seen = set(Path("runs").glob("*/checkpoints/step*"))
        with subprocess.Popen(command) as process:
            while set(Path("runs").glob("*/checkpoints/step*")) <= seen:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 2))
            process.send_signal(number)
        assert process.returncode == (75 if number == signal.SIGTERM else -number)
    subprocess.run(command, check=True)
    assert table(*more) == table(*more, "--runs=unbroken")


@pytest.mark.slow
def test_a_job_that_waited_for_its_turn_keeps_what_another_made(cli, settings, trained, write):
    study = write("base: pixelu_tiny\nrows: {a: {}}")
    [trials] = (
        plan_study(study, overrides([s[6:] for s in settings if "--set" in s])).tasks().values()
    )
    late = ResultStore(Path("runs"))
    assert not late.read(trials[0]).is_done
    assert cli("study", "run", study, *settings)[0] == 0
    [path] = Path("runs/studies").glob("*.json")
    written = path.stat().st_mtime_ns
    run_task(trials, late, "cpu", "mine"), late.fail(trials[0], "its job ended")
    assert path.stat().st_mtime_ns == written
