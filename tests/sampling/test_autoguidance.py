import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_runs import run
from support import MICRO, ROOT, flags, randomised

import archspec
from archspec_runtime import sample, score
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.diffusion.flow import Flow
from archspec_runtime.diffusion.guidance import GuidedDenoiser
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.scoring.search import best_scale

GOLDEN = json.loads((ROOT / "tests/golden/references/ema_expected.json").read_text())


def model(seed, **params):
    torch.manual_seed(seed)
    return randomised(archspec.build("pixelu_tiny", **MICRO | params)).eval()


def test_the_golden_samples():
    case = GOLDEN["autoguidance"]
    settings = {"solver": "heun", "steps": case["steps"], "cfg": 1, "guide": "weak"}
    settings |= {"sigmas": [case["sigma_min"], case["sigma_max"]], "autoguidance": case["guidance"]}
    spec = archspec.load("jit_tiny", train={"process": "edm"})
    recipe = spec.sample.model_copy(update=settings)

    def guided(mean, std, guide=None):
        def denoiser(z, t, *_, outputs):
            t = t.view(-1, 1, 1, 1)
            return {"prediction": mean + std**2 * (z / t - mean) / (std**2 + ((1 - t) / t) ** 2)}

        process = Flow(spec.train, process_of(spec).signature)
        process.times, process.in_sigma = process_of(spec).times, process_of(spec).in_sigma
        return GuidedDenoiser(denoiser, process, recipe, guide)

    both = guided(**case["main"], guide=guided(**case["guide"]))
    noise = torch.tensor(case["noise"], dtype=torch.float64).view(-1, 1, 1, 1)
    found = both.solve(SOLVERS["heun"], {LABEL: torch.zeros(len(noise))}, noise).flatten().tolist()
    assert found == pytest.approx(case["sample"], abs=1e-6)


@pytest.mark.parametrize("cfg", [1, 3])
def test_one_step_by_hand(cfg):
    """The guide is smaller, and predicts the velocity."""
    main, weak = model(0), model(1, width=8, train={"predict": "v"})
    z, t, y = torch.randn(2, 3, 8, 8), torch.zeros(2), torch.tensor([1, 7])
    with torch.no_grad():
        x, null, guide = main(z, t, y), main(z, t, y * 0 + 10), z + weak(z, t, y)
    settings = {"solver": "euler", "steps": 1, "cfg": cfg, "precision": "fp32"}
    found = sample(main, y, z, guide=weak, autoguidance=2.5, **settings)
    torch.testing.assert_close(found, x + (cfg - 1) * (x - null) + 1.5 * (x - guide))
    late = sample(
        main, y, z, guide=weak, autoguidance=2, autoguidance_interval=[0.5, 1], **settings
    )
    assert torch.equal(late, sample(main, y, z, **settings))


@pytest.mark.slow
def test_an_earlier_checkpoint_guides(cli, scoring):
    run(checkpoint_every=4)
    shutil.copy("run/checkpoints/step-00000004.safetensors", "early.safetensors")
    cli("sample", "run", "--out=a.png", "--autoguidance=2", "--guide-step=4")
    cli("sample", "run", "--out=b.png", "--autoguidance=2", "--guide=early.safetensors")
    cli("sample", "run", "--out=c.png")
    a, b, c = (Path(f"{name}.png").read_bytes() for name in "abc")
    assert a == b != c
    command = "score", "run", "--guide=early.safetensors", "--json", *flags("score", scoring)
    off, on = json.loads(cli(*command, "--autoguidance=1,2")[1])
    assert off == score("run", score=scoring)[0] and on["fd_dinov2"] != off["fd_dinov2"]
    shutil.copy("run/checkpoints/step-00000008.safetensors", "early.safetensors")
    assert json.loads(cli(*command, "--autoguidance=2")[1])["fd_dinov2"] != on["fd_dinov2"]
    assert "changes nothing" in cli(*command)[2]
    for more, message in [
        (["--autoguidance=2"], "needs a guide"),
        (["--guide-step=4"], "changes nothing"),
        (["--autoguidance=2", "--guide-step=5"], "it has 4, 8 and 12"),
    ]:
        assert message in cli("sample", "run", "--out=d.png", *more)[2]
    settings = "--set=sample.autoguidance=2", "--set=sample.guide_step=4"
    assert "needs two" in cli("export", "run", "--out=m.py", *settings)[2]
    assert cli("analyze", "trajectory", "run", "--out=t.png", *settings)[0] == 0


@pytest.mark.parametrize(
    ("params", "what"),
    [
        ({"image_size": 16}, "image size"),
        ({"classes": 3}, "inputs"),
        ({"train": {"noise_scale": 2}}, "noise scale"),
    ],
)
def test_a_guide_for_other_images_is_refused(params, what):
    with pytest.raises(archspec.InputError, match=what):
        sample(model(0), [1], guide=model(1, **params), autoguidance=2)


@pytest.mark.slow
def test_a_study_keeps_the_step_that_guides(cli, small, trained, write):
    rows = "{plain: {}, guided: {sample: {autoguidance: 2, guide_step: 1}}}"
    study = write(f"base: pixelu_tiny\nset: {{train.keep_checkpoints: 1}}\nrows: {rows}")
    status, _, err = cli("study", "run", study, *small)
    assert status == 0 and len(trained) == 4, err
    scores = [json.loads(p.read_text())["score"] for p in Path("runs/studies").glob("*.json")]
    assert {score["sampled"].get("guide_step") for score in scores} == {None, 1}


@given(st.integers(0, 60), st.integers(1, 60), st.integers(-5, 130))
def test_the_search_finds_the_grids_best_in_few_tries(low, span, best):
    tried = []
    found = best_scale(lambda x: tried.append(x) or abs(10 * x - best), low / 10, (low + span) / 10)
    assert found == pytest.approx(min(max(best, low), low + span) / 10)
    assert len(tried) == len(set(tried)) <= min(span + 1, 8 if span <= 53 else 9)


@pytest.mark.slow
def test_a_search_reports_its_best_scale_on_other_noise(cli, scoring):
    run()
    command = "score", "run", "--json", *flags("score", scoring)
    found = json.loads(cli(*command, "--search=cfg", "--set=score.search_range=1,1.6")[1])
    tried = dict(found.pop("search")["tried"])
    best = min(tried, key=tried.get)
    assert len(tried) <= 4 and found["fd_dinov2"] != tried[best]
    assert found == json.loads(cli(*command, f"--cfg={best}")[1])
    assert "the search chooses" in cli(*command, "--search=cfg", "--cfg=2")[2]
