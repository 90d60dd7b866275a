"""The manual's examples and figures."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from forks import Fork
from PIL import Image as Pillow
from small_runs import photos
from support import ROOT, flags, in_long_run, parse_command

import archspec
import archspec_runtime

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SPECS = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if "extends:" in text and page.stem != "tutorial"
]
STUDIES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "studies.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("text", SPECS)
def test_each_spec_in_the_manual_checks(cli, write, text):
    status, _, err = cli("check", write(text))
    assert status == 0, err


def commands_in(text):
    """The arguments of each call of archspec in a block of shell."""
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    calls = re.findall(r"(?<!\S)archspec ([^&\n]*)", blocks)
    return [shlex.split(call, comments=True) for call in calls]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_command_in_the_manual_parses(page):
    for arguments in commands_in(page.read_text()) * (page.stem != "extending"):  # run below
        parse_command(arguments)


@pytest.mark.slow
def test_the_commands_for_plugins_run():
    shutil.copytree(ROOT / "docs" / "examples", ".", dirs_exist_ok=True)
    for arguments in commands_in((ROOT / "docs" / "extending.md").read_text()):
        process = Fork("archspec", *shrunk(arguments, {}))  # a plugin stays in its process
        assert process.wait() == 0, process.communicate()
    assert Path("mixer.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("divisor", [20, *in_long_run([1])])
def test_the_tutorial(cli, write, trained, divisor):
    """Word for word, but that it has fewer steps and images."""
    text = (ROOT / "docs" / "tutorial.md").read_text()
    text = re.sub(
        r"(steps|samples|images): (\d+)", lambda m: f"{m[1]}: {int(m[2]) // divisor}", text
    )
    for name, content in re.findall(r"as `(\S+)`:\n\n```yaml\n(.*?)```", text, re.DOTALL):
        write(content + "sample: {steps: 2}" * (divisor > 1 and name == "mine.yaml"), name)
    for arguments in commands_in(text):
        status, _, err = cli(*arguments)
        assert status == 0, err
    [(command, message)] = re.findall(r"\$ archspec (.*?)\n(.*?)```", text, re.DOTALL)
    assert cli(*command.split())[2] == message
    assert Path("reports/ablation/table.md").read_text().count("±") == 5


def shrunk(arguments, scoring):
    """With a hundredth of the steps and images. None if it needs ImageNet or several devices."""
    line = shlex.join(arguments)
    if re.search("imagenet|--devices", line) and arguments[0] != "info":
        return None
    counts = r"(--steps |--guide-step |--n |snapshot_every=)(\d+)"
    words = shlex.split(re.sub(counts, lambda m: f"{m[1]}{max(2, int(m[2]) // 100)}", line))
    if words[0] == "train":
        short = {"batch_size": 2, "val_images": 2, "warmup_steps": 1, "checkpoint_every": 5}
        words += ["--set=sample.steps=1", *flags("train", short)]
        words += ["--steps=8"] * ("--steps" not in words)
    if words[0] == "score":
        words += flags("score", scoring | {"samples": 10})
    return words + ["--n=40"] * (words[0] == "analyze")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    "edits language data conditions training processes memory sampling scores export".split(),  # noqa: SIM905
)
def test_the_commands_of_a_page_run(cli, write, scoring, encoder, page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for name, content in re.findall(r"as `(\S+)`:\n\n```yaml\n(.*?)```", text, re.DOTALL):
        write(content + f"params: {json.dumps(encoder)}" * ("lib/text" in content), name)
    photos("photos", "ab", each=20), photos("birds", "bc"), Path("small").mkdir()
    for path in Path("photos").glob("*/*.png"):
        path.with_suffix(".txt").write_text("a red square")
    Pillow.new("RGB", (8, 8)).save("small/1.png")
    before = [["train", "--out", "runs/first"]] * (page == "scores")
    commands = list(filter(None, (shrunk(own, scoring) for own in before + commands_in(text))))
    assert commands
    for arguments in commands:
        status, _, err = cli(*arguments)
        assert status == 0, (arguments, err)


@pytest.mark.slow
def test_the_python_calls_run_and_are_all_listed():
    text = (ROOT / "docs" / "python.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", text.replace('"steps": 200', '"steps": 2'), re.S)
    exec(code, names := {})
    assert names["images"].shape == (3, 3, 32, 32)
    for package in archspec, archspec_runtime:
        for name in package.__all__:
            assert f"`{name}" in text
            if found := re.search(rf"`{name}\((.*?)\)`", text):
                parameters = found[1].replace("*", "").split(", ")
                assert parameters == list(inspect.signature(getattr(package, name)).parameters)


@pytest.mark.parametrize("text", STUDIES, ids=range(len(STUDIES)))
def test_each_study_in_the_manual_plans(cli, write, text):
    status, out, err = cli("study", "plan", write(text))
    assert status == 0 and "with training FLOPs of" in out, err


def test_the_table_of_models_is_current():
    text = (ROOT / "docs" / "models.md").read_text()
    rows = re.findall(r"^\| `(\w+)`[\w, ]* \| ([\d,]+) \| ([\d.]+) G \| ([\d.]+) G", text, re.M)
    assert len(rows) > 10
    for name, *figures in rows:
        cost = archspec.load(name).graph.cost
        macs = [f"{n / 1e9:.3f}" for n in (cost.macs, cost.macs_without_attention)]
        assert figures == [f"{cost.params:,}", *macs], name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
