"""Text, vectors and images as conditions, from the data to the exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from captions import CAPTIONS, shapes, write_encoder
from diffusers import DiffusionPipeline
from PIL import Image as Pillow
from small_runs import RECIPE, column, photos, state
from support import MICRO, TINY, example_inputs, randomised
lazy import transformers

import archspec
from archspec import InputError
from archspec.files import read_rows
from archspec_runtime import load_model, sample, save_model, score, train
from archspec_runtime.analysis.trace import trace_differences
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.encoder import TextEncoder
from archspec_runtime.data.sources import open_data
from archspec_runtime.data.spec_data import with_data
from archspec_runtime.sampling.shards import to_pixels
from archspec_runtime.studies.entries import DatasetCache

CPU = torch.device("cpu")
EXACT = {"steps": 2, "precision": "fp32"}
IMAGES = "lib/super_resolution, lib/inpainting, lib/paired"
VECTOR = """
imports: [lib/conditions]
inputs: {pose: {type: vector, width: 2}}
edit: {time: {after: {op: add_vector, in: [_, pose]}}}
"""


@pytest.fixture
def spec(write, encoder):
    """A very small PixelU with these libraries."""

    def spec(libraries, more="", **changes):
        path = write(f"extends: [pixelu_tiny, {libraries}]\n{more}")
        return archspec.load(path, **MICRO, **(encoder if "text" in libraries else {}) | changes)

    return spec


@pytest.fixture
def model(spec):
    """With random weights, and saved as m.safetensors."""

    def model(*arguments, **changes):
        built = randomised(archspec.build(spec(*arguments, **changes))).eval()
        save_model(built, "m.safetensors")
        return built

    return model


@pytest.fixture
def encoded(monkeypatch):
    """How many texts each pass of an encoder has had."""
    counts, features = [], TextEncoder.features

    def counted(self, rows):
        counts.append(len({tuple(row) for row in rows if len(set(row)) > 1}))
        return features(self, rows)

    monkeypatch.setattr(TextEncoder, "features", counted)
    return counts


def pairs(folder="pairs"):
    """Each source is its image's negative."""
    photos(folder, ["image"], each=10)
    Path(folder, "source").mkdir()
    for path in Path(folder, "image").iterdir():
        pixels = np.asarray(Pillow.open(path))[:8, :8]
        Pillow.fromarray(pixels).save(path)
        Pillow.fromarray(255 - pixels).save(Path(folder, "source", path.name))
    return folder


def batch_of(spec, data, span):
    spec, dataset = with_data(spec, open_data(data))
    return next(Examples(dataset, spec).batches([span], CPU))


def trained(spec, data, out="run", **recipe):
    return train(
        spec, out, "cpu", train=RECIPE | {"steps": 4, "data": data} | recipe, sample={"steps": 1}
    )


@pytest.mark.parametrize("name", TINY)
def test_each_family_reads_each_condition(write, name):
    has_text = "text" in archspec.load(name).graph.inputs
    path = write(f"extends: [{name}, {IMAGES}{', lib/text' * (not has_text)}]")
    model = randomised(archspec.build(path, image_size=16, text_tokens=3, text_width=4))
    inputs = dict(zip(model.spec.graph.inputs, example_inputs(model.spec), strict=True))
    given = [inputs[key].requires_grad_() for key in ("text", "low", "known", "source")]
    assert all(
        g.abs().max() > 0 for g in torch.autograd.grad(model(**inputs).square().sum(), given)
    )


def test_the_libraries_are_counted_as_they_run(spec):
    assert trace_differences(spec(f"lib/text, lib/mean_flow, {IMAGES}")) == []


def test_an_edit_changes_how_a_condition_enters(model):
    edit = "edit: {z_source: {op: add}}"
    built, (z, source) = model("lib/paired", edit), torch.randn(2, 1, 3, 8, 8)
    plain = archspec.build("pixelu_tiny", **MICRO)
    plain.load_state_dict(built.state_dict())
    t, y = torch.rand(1), torch.tensor([1])
    torch.testing.assert_close(built(z, t, y, source), plain(z + source, t, y))


def test_text_by_cross_attention_is_torchs(model):
    attend = {"after": {"op": "attend_to_text", "in": ["_", "text"], "heads": 2}}
    built = model("lib/text", edit={"time_text": {"when": False}, "blocks": attend}, text_tokens=3)
    assert trace_differences(built.spec) == []
    layer, theirs = (
        built.body.middle_0_after,
        torch.nn.MultiheadAttention(16, 2, kdim=8, vdim=8, batch_first=True),
    )
    theirs.q_proj_weight.data = layer.q.weight
    theirs.k_proj_weight.data, theirs.v_proj_weight.data = layer.kv.weight.chunk(2)
    theirs.in_proj_bias.data = torch.cat([layer.q.bias, layer.kv.bias])
    theirs.out_proj.load_state_dict(layer.out.state_dict())
    x, text = torch.randn(2, 4, 16), example_inputs(built.spec)[-1]
    words = layer.words(text)
    torch.testing.assert_close(layer(x, text), x + theirs(layer.norm(x), words, words)[0])


def test_given_images_belong_to_the_clean_one_also_when_it_is_flipped(spec):
    batch = batch_of(spec(IMAGES, factor=2), pairs(), range(200))
    x, low, known = batch.x, batch.conditions["low"], batch.conditions["known"]
    assert len(x.unique(dim=0)) == 20  # ten images and their mirrors
    torch.testing.assert_close(batch.conditions["source"], -x)
    torch.testing.assert_close(low, x.view(-1, 3, 4, 2, 4, 2).mean((3, 5)))
    torch.testing.assert_close(known[:, :3], x * known[:, 3:])
    shares = known[:, 3].mean((1, 2))
    assert shares.min() < 0.3 < 0.8 < shares.max() and known[:, 3].unique().tolist() == [0, 1]


def test_conditions_are_dropped_together_and_alone_by_position(spec):
    data = shapes(label=lambda n: n % 2, pose=lambda n: [n + 1, 0.5])
    checked = spec("lib/text, lib/super_resolution", VECTOR, train={"label_dropout": 0.2})
    batch, part = (batch_of(checked, data, span) for span in (range(2000), range(50, 60)))
    torch.testing.assert_close({n: x[50:60] for n, x in batch.conditions.items()}, part.conditions)
    text, pose = (batch.conditions[name].flatten(1).abs().sum(1) == 0 for name in ("text", "pose"))
    is_null = torch.stack([batch.y == 2, text, pose]).float()
    assert is_null.prod(0).mean() == pytest.approx(0.2, abs=0.03)
    assert is_null.mean(1).tolist() == pytest.approx([0.36] * 3, abs=0.04)
    assert len(batch.x.unique(dim=0)) == 16  # nothing is mirrored, since captions say "left"
    assert batch.conditions["low"].flatten(1).any(1).all()


def test_a_text_is_what_transformers_gives_and_an_empty_one_is_null(model, encoder):
    built, noise, folder = (
        model("lib/text", text_tokens=8),
        torch.randn(3, 3, 8, 8),
        encoder["text_encoder"],
    )
    prompts = [CAPTIONS[0], "red", " "]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        prompts, padding="max_length", max_length=8, return_tensors="pt"
    )
    features = transformers.T5EncoderModel.from_pretrained(folder)(**tokens).last_hidden_state
    found = sample(built, noise=noise, inputs={"text": prompts}, **EXACT)
    expected = sample(
        built, noise=noise, inputs={"text": (features, tokens.attention_mask)}, **EXACT
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    unguided = sample(built, noise=noise, inputs={"text": prompts}, cfg=1, **EXACT)
    assert [torch.allclose(a, b, atol=1e-5) for a, b in zip(found, unguided, strict=True)] == [
        False,
        False,
        True,
    ]


def test_guidance_drops_the_label_and_the_text_and_keeps_the_image(model):
    built = model("lib/text, lib/super_resolution", text_tokens=2)
    z, low, text = torch.randn(1, 3, 8, 8), torch.rand(1, 3, 2, 2), torch.ones(1, 2, 9)
    inputs, t = {"low": low, "text": (text[..., :-1], text[..., -1])}, torch.zeros(1)
    found = sample(built, [3], z, inputs, solver="euler", steps=1, cfg=3, precision="fp32")
    given, null = (built(z, t, torch.tensor([y]), k * text, low) for y, k in ((3, 1), (10, 0)))
    torch.testing.assert_close(found, null + 3 * (given - null), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_run_with_text_resumes_and_encodes_each_caption_once(spec, encoded, capsys):
    checked = spec("lib/text", text_tokens=5)
    for out, steps in ("whole", 6), ("resumed", 3), ("resumed", 6):
        trained(checked, shapes(), out, steps=steps)
    torch.testing.assert_close(state("resumed"), state("whole"), rtol=0, atol=0)
    assert sum(encoded) == 8  # the sixth word, which is cut, is all that doubles them
    assert "16 of the 16 captions are cut to 5 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("changed", ["the column for `text`", "text encoder 1"])
def test_a_run_depends_on_its_captions_and_its_encoder(spec, encoder, changed):
    checked = spec("lib/text", text_encoder=shutil.copytree(encoder["text_encoder"], "own"))
    trained(checked, shapes(), steps=1)
    if "column" in changed:
        shapes(text=lambda n: CAPTIONS[n or 1])
    else:
        write_encoder("own", seed=1)
    with pytest.raises(InputError, match=changed):
        trained(checked, "shapes", steps=2)


def test_a_model_refuses_another_encoder_in_its_folder(model, encoder):
    model("lib/text", text_encoder=shutil.copytree(encoder["text_encoder"], "own"))
    write_encoder("own", seed=1)
    with pytest.raises(InputError, match="own is not the encoder"):
        load_model("m.safetensors")


@pytest.mark.slow
def test_init_gives_each_condition_its_own_weights(model, spec):
    source = model("lib/mean_flow")
    frozen = ["time_span", "time_guidance"]
    run = trained(spec("lib/text, lib/mean_flow"), shapes(), init="m.safetensors", freeze=frozen)
    for name in frozen:
        pair = (each.get_submodule(name).state_dict() for each in (source, load_model(run)))
        torch.testing.assert_close(*pair)


@pytest.mark.parametrize("role", ["train.val_data", "score.reference"])
def test_a_study_goes_stale_with_the_captions_that_it_scores_on(spec, role):
    checked = spec(
        "lib/text", **{"train.data": shapes(), role: shapes("other"), "train.val_every": 0}
    )
    before = DatasetCache().of(checked)[1]
    assert not DatasetCache().of(checked)[1].changed_since(before)
    shapes("other", text=lambda n: CAPTIONS[n or 1])
    assert DatasetCache().of(checked)[1].changed_since(before)


def test_a_vector_may_be_missing_but_not_a_part_of_it(spec):
    def data(second):
        poses = np.array([[1, 2], second], np.float32)
        np.savez("poses.npz", images=np.zeros((2, 8, 8, 3), np.uint8), pose=poses)
        return "poses.npz"

    posed = spec("lib/tiny", VECTOR, train={"label_dropout": 0})
    found = batch_of(posed, data([np.nan, np.nan]), range(2)).conditions["pose"]
    assert sorted(found.tolist()) == [[0, 0], [1, 2]]
    with pytest.raises(InputError, match="row 1 of `pose` has a number that is missing"):
        trained(posed, data([3, np.nan]))
    assert not Path("run").exists()


def test_each_visit_draws_one_of_an_images_captions(spec):
    data = shapes(count=1, text=lambda n: ["red", "a blue circle"])
    batch = batch_of(spec("lib/text", train={"label_dropout": 0}), data, range(40))
    assert batch.conditions["text"][..., -1].sum(1).unique().tolist() == [1, 3]


def test_missing_captions_are_counted_and_none_at_all_are_refused(spec, capsys):
    trained(spec("lib/text"), shapes(text=lambda n: ["red", None, "rot", "red"][n % 4]))
    said = capsys.readouterr().err
    assert "4 of the 16 captions are empty" in said and "4 of the 16 captions hold char" in said
    with pytest.raises(InputError, match="`text` is empty"):
        trained(spec("lib/text"), shapes(text=lambda n: ""), "other")


@pytest.mark.slow
def test_packed_data_trains_to_the_same_losses(cli, spec):
    checked = spec("lib/text", VECTOR)
    assert cli("pack", shapes(pose=lambda n: [n, 1.5]), "--out=packed", "--size=8")[0] == 0
    assert column(trained(checked, "packed", "a")) == column(trained(checked, "shapes", "b"))


@pytest.mark.parametrize(
    ("library", "changes", "message"),
    [
        ("lib/paired", {}, "needs a column `source` of images"),
        ("lib/text", {"text_column": "title"}, "column `title` of text.*\n.*it has `text`"),
        ("lib/text", {"text_encoder": "./nowhere"}, "cannot load the text encoder ./nowhere"),
        ("lib/text", {"text_width": 9}, "--set text_width=8"),
        ("lib/text", {"more": VECTOR}, "`pose` in shapes has 3"),
        ("lib/text", {"train": {"val_data": "digits"}}, "and digits has none"),
    ],
)
def test_a_run_that_lacks_an_input_writes_nothing(spec, library, changes, message):
    with pytest.raises(InputError, match=message):
        trained(spec(library, **changes), shapes(pose=lambda n: [1, 2, 3]))
    assert not Path("run").exists()


def test_an_encoders_own_code_is_never_run(model, encoder):
    folder = Path(shutil.copytree(encoder["text_encoder"], "own"))
    (folder / "theirs.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "theirs.Config", "AutoModel": "theirs.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "theirs", "auto_map": classes}))
    model("lib/text", text_encoder="own")
    with pytest.raises(InputError, match="cannot load the text encoder"):
        sample(load_model("m.safetensors"), inputs={"text": ["red"]})
    assert not Path("ran").exists()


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
    for name, picture in zip("bca", pixels, strict=True):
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
    with pytest.raises(InputError, match="needs a true answer"):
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
