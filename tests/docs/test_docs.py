"""The manual's examples and figures."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, parse_command

import archspec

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
        subprocess.run([sys.executable, "-m", "archspec", *arguments], check=True)
    assert Path("mixer.png").exists()


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_tutorial(cli, write, is_whole):
    """Word for word. The quick test leaves out the commands that need training."""
    text = (ROOT / "docs" / "tutorial.md").read_text()
    for name, content in re.findall(r"as `(\S+)`:\n\n```yaml\n(.*?)```", text, re.DOTALL):
        write(content, name)
    for arguments in commands_in(text):
        if is_whole or not {"train", "sample", "run"} & {*arguments}:
            status, _, err = cli(*arguments)
            assert status == 0, err
    [(command, message)] = re.findall(r"\$ archspec (.*?)\n(.*?)```", text, re.DOTALL)
    assert cli(*command.split())[2] == message
    assert Path("reports/ablation/table.md").read_text().count("±") == 5 * is_whole


@pytest.mark.parametrize("page", ["commands", "training"])
def test_the_python_examples_run(page):
    text = (ROOT / "docs" / f"{page}.md").read_text().replace('"steps": 200', '"steps": 2')
    [code] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(code, names := {})
    assert names["images" if page == "training" else "x"].shape[1:] == (3, 32, 32)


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
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
