import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image as Pillow
from small_runs import photos, run
from support import flags

import archspec
from archspec.files import read_rows
from archspec.spec.loader import SHIPPED, specs_in
from archspec_runtime import load_model, save_model
from archspec_runtime.studies.file import in_units

STUDIES = specs_in(SHIPPED / "studies")
HOSTILE = "=1 <b>&amp; a|b $x^{$ \\input{f} 50% _[l](u)_"


@pytest.mark.parametrize(
    "path", [p for p in STUDIES if "fashion" not in p.stem], ids=lambda p: p.stem
)
def test_each_shipped_table_costs_what_its_paper_says(plan, cli, path):
    """Except for the rows whose layout the paper leaves open."""
    assert "paper" in cli("study", "plan", path.stem)[1]
    rows = plan(path)
    assert any(row["published"].keys() & row.keys() for row in rows.values())
    for name, row in rows.items():
        for figure in row["published"].keys() & row.keys():
            tolerance = (
                0.05 if "decoder" in name else 0.01 if "JiT" in name or "Sparse" in name else 0.002
            )
            assert row[figure] == pytest.approx(
                in_units(row["published"][figure]), rel=tolerance
            ), name


def test_a_plan_needs_no_torch_and_counts_shared_runs_once():
    script = "import sys, atexit; from archspec.cli import main\n"
    script += "atexit.register(lambda: print('torch' in sys.modules))\n"
    script += "main(['study', 'plan', 'pixsgr_components', '--tflops=100', '--seeds=0,1'])"
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    macs = [25.223, 22.254, 22.406, 24.974, 27.017]
    hours = 2 * 6 * sum(macs) * 1e9 * 50 * 1_281_167 / 100e12 / 3600
    assert out.endswith("False\n") and re.search(rf"10 runs.*\({hours:.1f} h\)", out)


@pytest.mark.slow
def test_grids_filters_and_equal_cost(plan, write):
    text = """
        base: pixelu_b16
        set: {repa_depth: 0}
        rows:
          wide: {solve: {param: width, of: flat}}
          deep: {solve: {param: "depths[1]", match: params, of: flat}, depths: [2, 1, 2]}
          flat: {base: jit_b16}
        grid: {image_size: [256, 512], patch: [16]}
        keep: $macs < 60e9
    """
    rows = plan(write(text))
    assert list(rows) == [
        f"{n}, image_size={s}, patch=16"
        for n, s in [("wide", 256), ("deep", 256), ("deep", 512), ("flat", 256)]
    ]
    wide, deep, _, flat = rows.values()
    others = [archspec.load("pixelu_b16", repa_depth=0, width=w) for w in range(48, 2000, 48)]
    assert wide["macs"] == min(
        (s.graph.cost.macs for s in others), key=lambda m: abs(m - flat["macs"])
    )
    assert deep["parameters"]["depths"] == [2, 6, 2]


@pytest.mark.parametrize(
    ("rest", "place", "message"),
    [
        ("rows: {a: {heads: 10}, b: {widht: 3}}", "2:19", "in the row `b`"),
        ("rows: {a: {published: {fdi: 3}}}", "2:24", "`fid`?"),
        ("rows: {a: {published: {fid: low}}}", "2:29", "131.1 M"),
        ("rows: {a: {solve: {param: width, of: c}}, b: {}}", "2:19", "unknown row `c`"),
        (
            "rows: {a: {solve: {param: bottleneck, of: b}}, b: {width: 48}}",
            "2:19",
            "raise `within`",
        ),
        ("grid: {width: [768]}\nkeep: $mac < 1", "3:7", "`$macs`?"),
        ("row: {}", "1:1", "needs `rows:`"),
        (f"grid: {{width: {[768] * 50}, heads: {[12] * 50}}}", "2:7", "2,000 rows at most"),
    ],
)
def test_mistakes(cli, write, rest, place, message):
    status, _, err = cli("study", "plan", write(f"base: jit_b16\n{rest}"))
    assert status == 1 and err.startswith(f"mine.yaml:{place}: ") and message in err, err


def test_keep_may_drop_what_is_no_model_and_rows_made_equal_are_named(cli, plan, write):
    text = "base: jit_tiny\ngrid: {width: [48, 40], heads: [2, 3]}\nkeep: $width % $heads == 0"
    assert len(plan(write(text))) == 3
    assert (
        "`Twice` is no different from `Once`"
        in cli("study", "plan", "pixelu_table7", "--set=depths=3,3,3")[1]
    )


@pytest.mark.slow
def test_equal_rows_train_once_also_across_studies(cli, small, trained, write):
    status, out, err = cli("study", "run", "pixelu_table5", *small)
    assert status == 0 and out.count("done") == 4 and len(trained) == 16, err
    text = "base: pixelu_b16\nset: {context_tokens: 0, repa_depth: 0}\ngrid: {sample.cfg: [2, 3]}"
    assert cli("study", "run", write(text), *small)[1].count("done") == 2 and len(trained) == 16
    assert "0 of 4 runs have work left" in cli("study", "run", "pixelu_table5", *small)[2]


@pytest.mark.slow
def test_a_row_keeps_its_classes_and_is_run_again_when_a_file_changes(cli, small, trained, write):
    first = run("start", steps=1) / "checkpoints" / "step-00000001.safetensors"
    shutil.copy(first, "init.safetensors")
    study = write("base: pixelu_tiny\nrows: {a: {classes: 20}, b: {train.init: init.safetensors}}")
    assert cli("study", "run", study, *small)[0] == 0
    assert sorted(archspec.load(folder).classes for folder in Path("runs").glob("row-*")) == [
        10,
        20,
    ]
    save_model(load_model(run("start", steps=2)), "init.safetensors")
    assert "1 of 2 runs have work left" in cli("study", "run", study, *small)[2]
    assert len(list(Path("runs").glob("row-*"))) == 3


@pytest.mark.slow
def test_two_ranks_give_the_scores_of_one(cli, small, trained, write):
    study = write("base: pixelu_tiny\ngrid: {sample.cfg: [1, 1e300, 2]}")  # one row overflows
    exact = *small, "--set=train.precision=fp32", "--set=sample.precision=fp32", "--device=cpu"
    cli("study", "run", study, *exact, "--runs=one", "--set=sample.steps=3")
    command = "study", "run", study, *exact, "--runs=two", "--devices=2", "--set=sample.steps=3"
    done = subprocess.run(
        [sys.executable, "-m", "archspec", *command], capture_output=True, text=True
    )
    assert (done.stdout.count("done"), done.stdout.count("not finite")) == (2, 1), done.stderr
    one, two = (
        [r["fd_dinov2"] for r in read_rows(*Path(n).glob("*/scores.jsonl"))] for n in ("one", "two")
    )
    assert len(one) == 2 and two == pytest.approx(one, rel=1e-2)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_a_report_with_a_failed_row_two_protocols_and_a_hostile_name(cli, small, trained, write):
    rows = {
        "broken": {"train.lr": 1e30},
        HOSTILE: {"published": {"fid": "3.5"}},
        "even": {"score.protocol": "jit"},
    }
    study = write(
        json.dumps({"base": "pixelu_tiny", "doc": HOSTILE, "seeds": [0, 1], "rows": rows})
    )
    assert cli("study", "report", study, *small)[1].count("waiting") == 6
    assert cli("study", "run", study, *small)[0] == 1
    status, out, err = cli("study", "report", study, *small)
    assert status == 0 and out.count("failed: the loss or its gradient") == 2, err
    assert "different protocols cannot be compared" in out

    assert "holds results" in cli("study", "report", study, *small, "--set=train.steps=9")[2]
    broken, hostile, even = csv.DictReader(Path("reports/mine/table.csv").read_text().splitlines())
    assert (broken["n"], hostile["n"], hostile["row"], hostile["paper_fid"]) == (
        "0",
        "2",
        f"'{HOSTILE}",
        "3.5",
    )
    scores = [
        json.loads(line) for path in Path("runs").glob("*/scores.jsonl") for line in path.open()
    ]
    a, b = (score["fd_dinov2"] for score in scores if score["protocol"]["labels"] == "even")
    assert float(even["fd_dinov2"]) == pytest.approx((a + b) / 2)
    assert float(even["fd_dinov2_std"]) == pytest.approx(abs(a - b) / 2**0.5)

    page = Page("reports/mine/report.html")
    assert HOSTILE in page.texts and "b" not in page.tags
    assert len(page.sources) == 8 and all(
        source.startswith("data:image/") for source in page.sources
    )
    markdown, latex = (Path(f"reports/mine/table.{suffix}").read_text() for suffix in ("md", "tex"))
    assert r"| =1 \<b\>\&amp; a\|b \$x^{\$ \\input{f} 50% \_\[l\](u)\_ |" in markdown
    assert (
        r"\$x\textasciicircum{}\{\$ \textbackslash{}input\{f\} 50\%" in latex
        and r"\input" not in latex
    )


def test_the_job_script_runs_its_task_and_requeues_when_stopped(cli, small, write):
    """With stand-ins for Slurm's commands, which write down how they were called."""
    name = write("base: pixelu_tiny\ngrid: {skip: [add, none]}", "a $(touch pwned) 'b.yaml")
    for command, status in (("srun", 75), ("scontrol", 0)):
        Path(
            write(f'#!/bin/sh\nprintf "%s\\n" "$@" > {command}.txt\nexit {status}', command)
        ).chmod(0o755)
    script = cli("study", "run", name, *small, "--slurm", "--dry-run")[1]
    job = {
        "PATH": f"{Path.cwd()}:{os.environ['PATH']}",
        "SLURM_ARRAY_JOB_ID": "7",
        "SLURM_ARRAY_TASK_ID": "1",
    }
    assert subprocess.run(["bash", "-c", script], env=job).returncode == 75
    called = Path("srun.txt").read_text().splitlines()
    assert (
        name in called
        and re.search(rf"tasks=\(\w+ {called[-1]}\)", script)
        and not Path("pwned").exists()
    )
    assert Path("scontrol.txt").read_text().split() == ["requeue", "7_1"]


@pytest.mark.slow
def test_a_killed_study_does_only_what_is_missing(small, write):
    study = write("base: pixelu_tiny\ngrid: {skip: [add, none]}")
    longer = flags("train", {"steps": 300, "checkpoint_every": 20, "val_every": 0})
    command = sys.executable, "-m", "archspec", "study", "run", study, *small, *longer, "--jobs=1"
    with subprocess.Popen(command) as process:
        while len({path.parent for path in Path("runs").glob("*/checkpoints/step*")}) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "1 of 2 runs have work left" in again.stderr and "resuming from step" in again.stderr
    assert again.stdout.count("done") == 2


@pytest.mark.slow
def test_a_damaged_record_is_named_and_made_again_without_training(cli, small, trained, write):
    command = write("base: pixelu_tiny\nrows: {a: {}}"), *small
    cli("study", "run", *command)
    [record] = Path("runs/studies").glob("*.json")
    whole = record.read_text()
    record.write_text(whole[:50])
    assert f"{record} is damaged" in cli("study", "report", *command)[1]
    assert cli("study", "run", *command)[0] == 0 and len(trained) == 4
    assert record.read_text() == whole


@pytest.fixture
def finished(cli, small, trained, write):
    """A finished study of one row on photos. Gives a function that runs a `study` command on it."""
    photos("photos/train", "ab", each=6), photos("photos/val", "ab")
    study = Path(
        write("base: pixelu_tiny\nset: {train.schedule: constant}\nrows: {a: {}}")
    ).absolute()

    def command(name, *more):
        status, out, err = cli("study", name, study, *small, "--data=photos", *more)
        assert status == 0, err
        return out

    command("run")
    return command


def table(finished, *more):
    finished("report", *more)
    return list(csv.DictReader(Path("reports/mine/table.csv").read_text().splitlines()))


@pytest.mark.slow
def test_a_row_that_was_trained_further_by_hand(finished, cli):
    before, [folder] = table(finished), Path("runs").glob("row-*")
    assert cli("train", folder, "--steps=9", "--set=train.keep_checkpoints=1")[0] == 0
    assert table(finished) == before and "done" in finished("run")
    finished("run", "--set=sample.cfg=1.5")
    [row] = table(finished, "--set=sample.cfg=1.5")
    steps = {
        r["sampled"]["step"]
        for path in Path("runs").glob("*/scores.jsonl")
        for r in read_rows(path)
    }
    assert row["val_loss"] == before[0]["val_loss"] and steps == {4}


@pytest.mark.slow
@pytest.mark.parametrize(("split", "steps"), [("val", 4), ("train", 8)])
def test_one_replaced_image_makes_a_result_stale(finished, trained, split, steps):
    [before] = table(finished)
    Pillow.new("RGB", (14, 9)).save(f"photos/{split}/b/1.png")
    assert "stale: the " in finished("report")
    assert "done" in finished("run") and len(trained) == steps
    assert table(finished)[0]["val_loss"] != before["val_loss"]


@pytest.mark.slow
def test_data_that_no_longer_fits_is_not_taken_for_unchanged(finished):
    finished("run", "--set=classes=2")
    photos("photos/train", "c")
    assert "stale: the images" in finished("report", "--set=classes=2")


@pytest.mark.slow
def test_results_are_found_from_elsewhere_and_after_the_data_has_moved(finished, monkeypatch):
    before = table(finished)
    Path("elsewhere").mkdir(), Path("photos").rename("moved")
    assert table(finished) == table(finished, "--data=moved") == before
    monkeypatch.chdir("elsewhere")
    assert table(finished) == table(finished, "--data=../moved", "--runs=../runs") == before
    assert "waiting" in finished("report", "--data=digits", "--out=other")


@pytest.mark.slow
def test_a_result_outlives_its_run_and_a_dry_run_changes_nothing(finished):
    def files():
        return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}

    before = table(finished)
    shutil.rmtree(*Path("runs").glob("row-*"))
    kept = files()
    assert "done" in finished("run", "--slurm", "--dry-run") and table(finished) == before
    Pillow.new("RGB", (14, 9)).save("photos/train/b/1.png")
    assert "#SBATCH" in finished("run", "--slurm", "--dry-run") and files() == kept


@pytest.mark.slow
def test_a_result_is_found_under_any_name(finished, trained):
    for path in [*Path("runs/studies").glob("*.json"), *Path("runs").glob("row-*")]:
        path.rename(path.with_name(f"row-other{path.suffix}"))
    assert "done" in finished("run") and "done" in finished("run", "--set=sample.cfg=3")
    assert len(trained) == 4


@pytest.mark.slow
def test_every_row_has_one_yardstick(finished, write):
    """These rows keep the weights that they start from, and so are one model."""
    rows = [{}, {"train.time_mean": 2}, {"train.floor": 0.5}, {"train.batch_size": 3}]
    rows += [{"train.losses.flow.kind": "pseudo_huber"}, {"train.noise_scale": 2}]
    write(
        json.dumps(
            {"base": "pixelu_tiny", "set": {"train.lr": 1e-30}, "rows": dict(enumerate(rows))}
        )
    )
    finished("run")
    first, *others = (float(row["val_loss"]) for row in table(finished))
    assert others == pytest.approx([first] * 5, rel=1e-6)
