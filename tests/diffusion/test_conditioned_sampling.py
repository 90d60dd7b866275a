"""Sampling, scoring and exporting models that have conditions."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from captions import CAPTIONS, shapes
from conditioned import EXACT, pairs, trained
from PIL import Image as Pillow
from small_runs import RECIPE
from support import MICRO
lazy from diffusers import DiffusionPipeline

import archspec
from archspec import InputError
from archspec.files import read_rows
from archspec_runtime import load_model, sample, save_model, score
from archspec_runtime.sampling.shards import to_pixels


def test_prompts_are_taken_in_turn_and_stay_text(cli, model, encoded):
    built, odd = model("lib/text", text_tokens=6), '../$x$ "<b>\\frac{ {0} %s ünï'
    Path("p.txt").write_bytes(f"\ufeffa red circle\r\n\r\n{odd}\r\n\r\n".encode())
    prompts = ["a blue square", "a red circle", "", odd]
    flags = "--prompt", prompts[0], "--prompts=p.txt", "--steps=2", "--set=sample.precision=fp32"
    status, _, said = cli("sample", "m.safetensors", "--out=out", "--n=8", "--batch-size=3", *flags)
    assert status == 0 and "1 of the 4 prompts are cut" in said and sum(encoded) <= 3
    rows = read_rows(Path("out/metadata.jsonl"))
    assert [row["text"] for row in rows] == 2 * prompts
    found = np.stack([Pillow.open(Path("out", row["file_name"])) for row in rows]).astype(int)
    expected = to_pixels(sample(built, inputs={"text": 2 * prompts}, seed=0, **EXACT))
    assert np.abs(found - expected).max() <= 1
    assert cli("sample", "m.safetensors", "--out=grid.png", *flags)[0] == 0
    caption = np.asarray(Pillow.open("grid.png"))[128:160, :128]
    assert caption.min() < 100 and np.median(caption) == 255


def test_inpainting_keeps_what_is_opaque_in_the_order_of_names(cli, model):
    model("lib/inpainting", sample={"floor": 0.05})
    pixels = np.random.default_rng(0).integers(256, size=(3, 8, 8, 4), dtype=np.uint8)
    pixels[..., 3], pixels[:, 2:5, 1:, 3] = 255, 0
    Path("holes").mkdir()
    for name, picture in zip(["9", "10", "1"], pixels, strict=True):
        Pillow.fromarray(picture).save(f"holes/{name}.png")
    assert cli("sample", "m.safetensors", "--input=known=holes", "--out=o.npz", "--steps=2")[0] == 0
    is_kept = (np.load("o.npz")["arr_0"] == pixels[[2, 0, 1], ..., :3]).all(-1)
    assert (is_kept == (pixels[..., 3] == 255)).all()


@pytest.mark.parametrize(
    ("library", "flags", "message"),
    [
        ("lib/paired", ["--prompt=a cat"], "takes no text"),
        ("lib/text", [], "--prompt TEXT"),
        ("lib/text", ["--prompts=8.png"], "prompts in UTF-8"),
        ("lib/super_resolution", [], "--input low=PATH"),
        ("lib/super_resolution", ["--input=lo=8.png"], "no input `lo`; it has `low`"),
        ("lib/super_resolution", ["--input=8.png"], "NAME=PATH"),
        ("lib/super_resolution", ["--input=low=9.png"], "no file or folder 9.png"),
        ("lib/super_resolution", ["--input=low=8.png"], "8.png is 8x8, but the input `low` is 2x2"),
        ("lib/super_resolution", ["--input=low=a.npy"], "needs the shape (images, 3, 2, 2)"),
        ("lib/paired", ["--input=source=8.png", "--cfg=3"], "give --class"),
        ("lib/mean_flow", ["--set=sample.cfg_interval=0.3,0.9"], "no step starts inside"),
        ("lib/inpainting", ["--input=known=8.png"], "make those pixels transparent"),
    ],
)
def test_a_wrong_input_stops_sampling_before_it_starts(cli, model, library, flags, message):
    model(library)
    Pillow.new("RGB", (8, 8)).save("8.png")
    np.save("a.npy", np.zeros((1, 2, 2, 3)))
    status, _, error = cli("sample", "m.safetensors", "--out=out", *flags)
    assert status == 1 and message in error and not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [1]}, "needs its input `low`"),
        ({"inputs": {"low": torch.zeros(1, 3, 2, 2), "text": ["a"]}}, "no input `text`"),
        ({"inputs": {"low": "small.png"}}, "takes a tensor"),
        ({"inputs": {"low": torch.zeros(3, 2, 2)}}, "needs the shape"),
        ({"inputs": {"low": torch.full((1, 3, 2, 2), 255.0)}}, "white is at 1"),
        ({"inputs": {"low": torch.zeros(3, 3, 2, 2)}, "labels": [1, 2]}, "3 for `low`, 2 for"),
    ],
)
def test_a_wrong_input_in_python(model, arguments, message):
    with pytest.raises(InputError, match=message):
        sample(model("lib/super_resolution"), **arguments)


@pytest.mark.slow
def test_psnr_compares_each_sample_with_its_own_image(spec, scoring):
    """An untrained model draws grey wherever it is asked to draw."""
    Path("flat").mkdir()
    for n, level in enumerate(5 * [28, 118]):
        Pillow.new("RGB", (8, 8), (level,) * 3).save(f"flat/{n}.png")
    save_model(archspec.build(spec("lib/super_resolution", classes=0)), "m.safetensors")
    [alone] = score("m.safetensors", "flat", score={"metrics": "psnr", "samples": 10}, sample=EXACT)
    assert alone["psnr"] == pytest.approx(
        10 * np.log10(255 / 100) + 10 * np.log10(255 / 10), abs=0.3
    )
    run = trained(spec("lib/paired"), pairs())
    [both] = score(run, score=scoring | {"metrics": ["fd_dinov2", "psnr"]}, sample=EXACT)
    assert both["fd_dinov2"] > 0 and 5 < both["psnr"] < 20 and both["protocol"]["labels"] == "given"
    save_model(archspec.build("pixelu_tiny", **MICRO), "plain.safetensors")
    with pytest.raises(InputError, match="needs a ground truth"):
        score("plain.safetensors", "flat", score={"metrics": "psnr"})


@pytest.mark.slow
def test_each_figure_and_a_study(cli, write, spec, encoder):
    trained(spec("lib/text, lib/inpainting, lib/mean_flow"), shapes())
    for figure in ("trajectory", "tsne", "spectrum"):
        assert cli("analyze", figure, "run", f"--out={figure}.png", "--n=6")[0] == 0
    settings = MICRO | {"train": RECIPE | {"steps": 2, "data": "shapes"}, "sample": {"steps": 1}}
    settings["score"] = {"metrics": ["psnr"], "samples": 10}
    write("extends: [pixelu_tiny, lib/super_resolution]", "sr.yaml")
    study = {"base": "sr.yaml", "set": settings, "grid": {"train.process": ["flow", "edm"]}}
    assert cli("study", "run", write(json.dumps(study), "s.yaml"))[0] == 0
    assert "PSNR" in cli("study", "report", "s.yaml")[1]


@pytest.mark.slow
@pytest.mark.parametrize("process", ["edm", "mean_flow"])
def test_the_three_exports_draw_our_samples(cli, model, process):
    built = model("lib/text, lib/inpainting, lib/mean_flow", train={"process": process})
    noise, known = torch.randn(2, 3, 8, 8), torch.rand(2, 4, 8, 8)
    inputs = {"text": CAPTIONS[:2], "known": known}
    expected = sample(built, None, noise, inputs, **EXACT)
    for out in ("e.safetensors", "e.py", "folder"):
        assert cli("export", "m.safetensors", "--out", out)[0] == 0
    assert torch.equal(sample(load_model("e.safetensors"), None, noise, inputs, **EXACT), expected)
    exec(Path("e.py").read_text(), exported := {"__file__": "e.py", "__name__": "e"})
    found = exported["sample"](exported["load"](), noise=noise, inputs=inputs, steps=2)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    pipeline = DiffusionPipeline.from_pretrained("folder", trust_remote_code=True)
    given = {"prompt": CAPTIONS[:2], "inputs": {"known": known}, "noise": noise}
    images = pipeline(**given, num_inference_steps=2, output_type="pt").images
    torch.testing.assert_close(images, (expected / 2 + 0.5).clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("classes", [0, 3])
def test_an_exported_files_own_example_runs(cli, model, classes):
    model("lib/text", classes=classes, sample={"steps": 1})
    assert cli("export", "m.safetensors", "--out=e.py")[0] == 0
    names = runpy.run_path("e.py")
    [call] = [line for line in names["__doc__"].splitlines() if "sample(" in line]
    exec(call.strip(), names := names | {"model": names["load"]()})
    assert names["images"].shape == (1, 3, 8, 8)
