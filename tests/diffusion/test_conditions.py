"""Text, vectors and images as conditions, from the data to the exports."""

import pytest
import torch
from captions import CAPTIONS, shapes
from conditioned import EXACT, IMAGES, VECTOR, batch_of, pairs
from support import MICRO, TINY, example_inputs, randomised
lazy import transformers

import archspec
from archspec_runtime import sample
from archspec_runtime.analysis.trace import trace_differences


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
