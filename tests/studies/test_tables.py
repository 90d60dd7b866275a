"""What a study can state, and how its table is set."""

import csv
import json
import re
from pathlib import Path

import pytest
import torch
from small_runs import photos

import archspec
from archspec.estimate.devices import GPUS
from archspec_runtime.studies import workers
from archspec_runtime.studies.latex_text import tex
from archspec_runtime.studies.result_store import ResultStore
from archspec_runtime.studies.rows import plan_study

PROTOCOL = {"size": [32, 32], "samples": 9, "labels": "even", "reference": "r"}


@pytest.mark.parametrize(
    ("solve", "figure", "target"),
    [
        ("to: 21e9", "macs", 21e9),
        ("match: params, to: 100 M", "params", 100e6),
        ("match: step_seconds, to: 0.1, device: h100", "step_seconds", 0.1),
        ("match: train_bytes, to: 24 GiB, device: h100", "train_bytes", 24 * 2**30),
    ],
)
def test_a_row_at_a_budget(cli, plan, write, solve, figure, target):
    row = f"{{solve: {{param: 'depths[0]', {solve}}}}}"
    study = write(f"base: jit_b16\nset: {{train.batch_size: 128}}\nrows: {{a: {row}}}")
    found = plan(study, "--device=h100")["a"]
    [depth] = found["parameters"]["depths"]
    for other in depth - 1, depth + 1:
        sizes = f"--set=depths=[{other}]", "--set=train.batch_size=128"
        near = json.loads(cli("info", "jit_b16", *sizes, "--device=h100", "--json")[1])
        assert abs(found[figure] - target) < abs(near[figure] - target)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("rows: {a: {solve: {param: width}}}", "either `of`"),
        ("rows: {a: {solve: {param: width, match: train_bytes, to: 9e9}}}", "needs a GPU"),
        ("rows: {a: {solve: {param: width, match: train_bytes, to: 9, device: x}}}", "not known"),
        ("grid: {sample.cfg: [1, 4]}\nset: {score.search: cfg}", "the search chooses"),
        ("rows: {a: {solve: {param: ffn.hiden, to: 9e9}}}", "did you mean `hidden`"),
        ("rows: {a: {solve: {param: train.batch_size, to: 9e9}}}", "not a whole-number field"),
        ("rows: {a: {solve: {param: classes, to: 25e9}}}", "does not change `macs`"),
        ("rows: {a: {base: deco_tiny, solve: {param: ffn.hidden, to: 9}}}", "differ in `hidden`"),
        ("grid: {width: 768}", "needs a list"),
        ("grid: {mlp: {gelu: 3}}", "needs settings"),
        ("grid: {mlp: {gelu: {fnn.activation: gelu}}}", "fnn"),
    ],
)
def test_mistakes(cli, write, rest, message):
    status, _, err = cli("study", "plan", write(f"base: jit_b16\n{rest}"))
    assert status == 1 and err.startswith("mine.yaml:2:") and message in err, err


def test_a_budget_that_the_datas_classes_upset_is_refused(cli, small, trained, write):
    study = write("base: pixelu_b16\nrows: {a: {solve: {param: width, match: params, to: 46e3}}}")
    status, _, err = cli(
        "study", "run", study, *small, "--set=repa_depth=0", "--set=context_tokens=0"
    )
    assert status == 1 and "--set classes=10" in err and not trained, err


def test_a_plan_with_data_counts_its_classes(cli, plan, write):
    study, data = write("base: jit_tiny\nrows: {a: {}}"), f"--data={photos('photos', 'abc')}"
    assert (
        plan(study, data)["a"]["params"] == archspec.load("jit_tiny", classes=3).graph.cost.params
    )
    assert plan(study, "--set=train.data=photos") == plan(study, data)
    assert (
        "has 2 classes, but photos has 3" in cli("study", "plan", study, data, "--set=classes=2")[2]
    )
    status, _, err = cli("study", "plan", study, "--data=elsewhere")
    assert status == 0 and "Cannot read elsewhere" in err


@pytest.mark.parametrize("mlp", ["swiglu", "geglu", "mlp"])
def test_a_field_of_nodes_is_solved_for(plan, write, mlp):
    rows = "{a: {ffn.hidden: 301}, b: {solve: {param: ffn.hidden, of: a}}}"
    a, b = plan(write(f"base: jit_tiny\nset: {{mlp: {mlp}}}\nrows: {rows}")).values()
    assert a["macs"] == b["macs"] != archspec.load("jit_tiny", mlp=mlp).graph.cost.macs


def test_a_missed_budget_names_a_parameter_that_meets_it(cli, write):
    macs = archspec.load("jit_tiny", width=84).graph.cost.macs
    text = "base: jit_tiny\nrows: {a: {solve: {param: 'NAME', to: MACS, within: 0.01}}}"
    text = text.replace("MACS", str(macs))
    status, _, err = cli("study", "plan", write(text.replace("NAME", "depths[0]")))
    assert status == 1 and "use `param: width`" in err, err
    assert cli("study", "plan", write(text.replace("NAME", "width")))[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "own"), [(["."], ""), ("abc", ""), ("abc", "classes: 0,")])
def test_the_gap_to_a_matched_row_is_that_of_the_trained_models(
    cli, small, trained, write, classes, own
):
    solve = "{param: 'depths[1]', match: params, of: a, within: 0.5}"
    study = write(f"base: pixelu_tiny\nrows:\n  a: {{}}\n  b: {{{own} skip: none, solve: {solve}}}")
    settings = *small, f"--data={photos('photos', classes, each=12)}"
    status, _, err = cli("study", "run", study, *settings)
    assert status == 0, err
    out = cli("study", "report", study, *settings, "--out=report")[1]
    a, b = (
        int(row["params"])
        for row in csv.DictReader(Path("report/table.csv").read_text().splitlines())
    )
    planned = cli("study", "plan", study, *settings)[1]
    assert all(f"params {b / a - 1:+z.1%} from a" in text for text in (out, err, planned))
    assert "chosen to match the parameters of a." in Path("report/table.tex").read_text()


def test_a_grid_over_edits_and_budgets(plan, write):
    text = """
        base: jit_b16
        grid:
          blocks[::2].attn.window: [0, 4]
          size:
            as published: {}
            half: {ffn: {op: geglu}, solve: {param: "depths[0]", to: 12.5e9}}
    """
    rows = plan(write(text))
    edited = archspec.load("jit_b16", edit={"blocks[::2].attn": {"window": 4}})
    assert rows["blocks[::2].attn.window=4, size=as published"]["macs"] == edited.graph.cost.macs
    assert [row["parameters"]["depths"] for row in rows.values()] == [[12], [6], [12], [6]]


@pytest.fixture
def latex(cli, write):
    """The table of a study whose rows have these FIDs, for each seed."""

    def latex(*fids):
        rows = {f"50% & x_{n}": {"train.lr": n + 1, "published": {"fid": "4.40"}} for n in range(3)}
        study = {"base": "jit_tiny", "seeds": [0, 1], "rows": rows, "grid": {"heads": [2]}}
        plan, result_store = plan_study(write(json.dumps(study))), ResultStore(Path("runs"))
        for row, own in zip(plan.rows, fids, strict=True):
            for trial, fid in zip(plan.trials(row), own, strict=False):
                score = {"fid": fid, "is": fid, "protocol": PROTOCOL, "sampled": {"floor": 0}}
                result_store.write(
                    trial,
                    result_store.new_entry(trial).model_copy(update={"score": score, "steps": 8}),
                )
        status, _, err = cli("study", "report", "mine.yaml")
        assert status == 0, err
        return Path("reports/mine/table.tex").read_text()

    return latex


def test_a_table_for_a_paper(latex):
    text = latex([5.01, 5.21], [4.0123, 4.1123], [9, 9.2])
    assert r"\label{tab:mine}" in text and "over 2 seeds" in text
    assert (
        r"row & heads & parameters & MACs & FID $\downarrow$ & paper's FID & IS $\uparrow$" in text
    )
    assert re.search(r"50\\% \\& x\\_1 & 2 & 73\d\.\d K & \d\d\.\d\d M & \\textbf", text)
    assert re.findall(r"\\textbf{(.*?)}", text) == [r"4.06 $\pm$ 0.07", r"9.10 $\pm$ 0.14"]
    for name in "cost", "compute":
        figure = Path(f"reports/mine/quality_against_{name}.pdf").read_bytes()
        assert figure.startswith(b"%PDF") and b"Type3" not in figure


@pytest.mark.slow
@pytest.mark.parametrize(
    "fids",
    [
        ([4, 4.4], [4.3, 4.5], [4.4, 4.5]),
        ([4.3, 4.5], [4.2], [4.4, 4.5]),
        ([4.001], [4.002], [4.003]),
    ],
)
def test_a_difference_within_the_spread_or_the_digits_is_no_win(latex, fids):
    assert "textbf" not in latex(*fids)


def test_a_diverged_row_takes_no_digits_from_the_others(latex):
    assert r"& 0.1522 $\pm$ 0.0001 &" in latex([0.1521, 0.1523], [3, 40], [5, 90])


def test_any_text_is_safe_for_pdflatex():
    assert tex("λ→Δ é\n中 --a ?`") == r"$\lambda$$\rightarrow$$\Delta$ é (U+4E2D) -{}-a ?\`{}"


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(workers, "cores", lambda: 16)
    monkeypatch.setattr("archspec.estimate.devices.main_memory", lambda: 2**37)


def test_runs_share_the_cores_as_far_as_memory_allows(machine):
    def threads(spec, count):
        return [
            own["OMP_NUM_THREADS"] for own in workers.worker_environments([spec] * count, "cpu", 1)
        ]

    tiny, large = archspec.load("jit_tiny"), archspec.load("jit_h16")
    assert (threads(tiny, 1), threads(tiny, 3), threads(tiny, 40)) == (
        ["16"],
        ["5"] * 3,
        ["1"] * 16,
    )
    assert threads(large, 3) == ["16"]


def test_small_runs_share_a_card_and_large_ones_do_not(machine, monkeypatch):
    monkeypatch.setattr(workers, "pick_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(workers, "device_profile", lambda _: GPUS["h100"])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,6,7")

    def cards(name, devices):
        found = workers.worker_environments([archspec.load(name)] * 6, "auto", devices)
        return [own["CUDA_VISIBLE_DEVICES"] for own in found]

    assert cards("jit_tiny", 1) == list("236723")
    assert (cards("jit_b16", 1), cards("jit_b16", 2)) == (list("2367"), ["2,3", "6,7"])


def test_rows_that_end_inside_their_warm_up_are_named(cli, write):
    study = write("base: jit_tiny\nrows: {short: {train.steps: 30}, long: {}}")
    assert "\nshort: training ends inside the warm-up" in cli("study", "plan", study)[1]
