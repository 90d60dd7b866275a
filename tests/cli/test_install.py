"""The package as a stranger gets it: installed outside the checkout, and run in an empty folder."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def repository(folder):
    """A commit of the tree as it is now."""
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        call("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_compile_and_train_in_an_empty_folder(origin, tmp_path_factory, write):
    source, home = repository(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("venv")
    target = f"git+{source.as_uri()}"
    if origin == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=source)
        [target] = source.glob("*.whl")
    venv.create(home)
    call(sys.executable, "-m", "pip", "--python", home, "install", "--no-deps", target)
    shutil.rmtree(source)
    # The dependencies are borrowed. Python reads no .pth file there, so the checkout stays unseen.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    code = "import archspec, archspec_runtime as r; print(archspec.__file__, r.__file__, sep='\\n')"
    for path in call(home / "bin" / "python", "-c", code).splitlines():
        assert Path(path).is_relative_to(packages)

    archspec = home / "bin" / "archspec"
    call(archspec, "compile", "pixelu_h16")
    assert (
        Path("generated/pixelu_h16.py").read_text()
        == (ROOT / "generated/pixelu_h16.py").read_text()
    )
    assert call(archspec, "check").count("\n") > 40  # each shipped spec
    run = call(archspec, "train", "--steps=2", "--set=sample.steps=1").strip()
    assert Path(run, "samples/step-00000002.png").exists()
    write(
        "extends: pixelu_tiny\nimports: lib/stages\nparams: {depths: [1, 1, 1]}", "specs/mine.yaml"
    )
    assert call(archspec, "compile") == "generated/mine.py\n"
    call(archspec, "train", "mine", "--steps=2", "--set=sample.steps=1")
    call(archspec, "sample", run, "--out=grid.png", "--n=2", "--steps=2")
    call(archspec, "export", run, "--out=model.py")
    call(archspec, "study", "report", "fashion_table5")
