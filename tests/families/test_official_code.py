"""The networks of HDiT, pMF and MiniT2I against their official code, and the importers."""

import json
from pathlib import Path

import pytest
import torch
from references import (
    LAYOUTS,
    REFERENCES,
    SETTINGS,
    assert_matches,
    golden,
    gradient,
    official_weights,
    text_of,
)
from safetensors.torch import save_file
from support import GOLDEN, example_inputs, randomised
from torch.nn.attention import SDPBackend, sdpa_kernel

import archspec
from archspec_runtime import load_model
from archspec_runtime.convert.importing import renamed
from archspec_runtime.store.torch_files import read_torch_file
from archspec_runtime.system.execution import Execution

EACH_ATTENTION = pytest.mark.parametrize("grad", [False, True], ids=["fused", "plain"])
TEXT_SIZES = "--set=image_size=16", "--set=text_tokens=7"


def hdit_inputs(arrays):
    sigma = arrays["sigma"]
    return arrays["z"], 1 / (1 + sigma), arrays["labels"], sigma.log() / 4


def pmf_velocities(model, arrays):
    z, t = arrays["z"], arrays["t"]
    scalars = arrays["h"], 1 - 1 / arrays["omega"], arrays["t_max"], arrays["t_min"]
    found = model(z, 1 - t, arrays["labels"], *scalars, outputs=list(model.spec.graph.outputs))
    return {name: (z - x) / t.clamp_min(0.05).view(-1, 1, 1, 1) for name, x in found.items()}


def imported(cli, family, file, *flags):
    status, _, err = cli(f"import-{family}", file, "--out=m.safetensors", "--force", *flags)
    assert status == 0, err
    return load_model("m.safetensors")


def refusal(cli, family, file, *flags):
    status, _, err = cli(f"import-{family}", file, "--out=m.safetensors", *flags)
    assert status == 1 and not Path("m.safetensors").exists()
    return err


@EACH_ATTENTION
def test_hdit(grad):
    model, arrays = golden("hdit_tiny")
    with torch.set_grad_enabled(grad):
        assert_matches(model(*hdit_inputs(arrays)), arrays["output"])


def test_hdit_with_an_input_for_the_augmentation(write):
    plain, arrays = golden("hdit_tiny")
    text = """
        extends: lib/hdit
        inputs: {augmented: {type: vector, width: 9}}
        edit: {augmentation: {in: augmented}}
    """
    model = archspec.build(write(text), **SETTINGS["hdit_tiny"])
    model.load_state_dict(plain.state_dict())
    assert_matches(model(*hdit_inputs(arrays), arrays["aug"]), arrays["output_aug"])


def test_hdit_numbers_its_layers_on_through_each_level():
    spec = archspec.load("hdit_flowers", depths=[1, 2, 1])
    mixes = [node.callee for path, node in spec.graph.walk() if path[-1] == "mix"]
    assert [mix.window for mix in mixes] == [8, 8, 8, 0, 8, 8, 8]
    assert [mix.shifted for mix in mixes] == [False, False, True, False, False, True, True]
    drops = [n.callee.p for path, n in spec.graph.walk() if path[-2:] == ("attn", "drop")]
    assert drops == [0, 0, 0, 0.1, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("hdit_cifar10", {"channels": 1, "patch": 4, "widths": [256], "depths": [8]}, 9_187_360),
        ("hdit_flowers", {"neighbourhood": 7}, 22_361_274),
        (
            "hdit_imagenet256",
            {"widths": [384, 768], "depths": [2, 11], "cond_width": 768, "cond_depth": 1},
            117_003_805,
        ),
        (
            "hdit_flowers",
            {"image_size": 1024, "widths": [128, 256, 384, 768, 1024], "depths": [2] * 5},
            85_079_300,
        ),
        ("pmf_b16", {"v_branch": False}, 118_234_240),
        ("pmf_h32", {"v_branch": False}, 959_050_240),
        ("minit2i_b16", {"patch": 32}, 258_615_168),
    ],
)
def test_other_official_sizes(name, settings, count):
    assert archspec.load(name, **settings).graph.cost.params == count


@EACH_ATTENTION
def test_pmf(grad):
    model, arrays = golden("pmf_tiny")
    assert list(model.spec.scalars) == ["span", "guidance", "guidance_start", "guidance_end"]
    with torch.set_grad_enabled(grad):
        found = pmf_velocities(model, arrays)
    assert_matches(found["prediction"], arrays["u"])
    assert_matches(found["instant"], arrays["v"])


def test_pmf_has_the_official_gradients():
    """From the official target and derivative, so that only the network is tested."""
    model, arrays = golden("pmf_tiny")
    given = {name: arrays[f"loss_{name}"] for name in ("t", "omega", "t_min", "t_max")}
    t, h = given["t"].view(-1, 1, 1, 1), given["t"] - arrays["loss_r"]
    z = (1 - t) * arrays["loss_images"] + t * arrays["draw_noise"]
    u, v = pmf_velocities(
        model, given | {"z": z, "h": h, "labels": arrays["loss_labels_dropped"]}
    ).values()
    both = torch.stack([u + h.view_as(t) * arrays["loss_dudt"], v])
    sums = (both - arrays["loss_target"]).square().sum((2, 3, 4))
    (sums / (sums.detach() + 0.01)).sum(0).mean().backward()
    first, second = (key for key in arrays if key.startswith("grad."))
    for key in first, second:
        assert_matches(gradient("pmf_tiny", model, key), arrays[key])


@pytest.mark.parametrize("name", ["pmf_tiny", "hdit_tiny", "minit2i_tiny"])
def test_forward_mode_agrees_with_backward_mode(name):
    model = randomised(archspec.build(name, image_size=16))
    z, *others = example_inputs(model.spec)
    tangent, cotangent = torch.randn(2, *z.shape, generator=torch.Generator().manual_seed(1))
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        _, pushed = torch.func.jvp(lambda z: model(z, *others), (z,), (tangent,))
    [pulled] = torch.autograd.grad(model(z.requires_grad_(), *others), z, cotangent)
    products = (pushed * cotangent).sum(), (pulled * tangent).sum()
    torch.testing.assert_close(*products, rtol=1e-4, atol=0)


@EACH_ATTENTION
def test_minit2i(grad):
    model, arrays = golden("minit2i_tiny")
    inputs, text = (arrays["z"], arrays["t"], torch.zeros(3).long()), text_of(arrays)
    with torch.set_grad_enabled(grad):
        assert_matches(model(*inputs, text), arrays["output"])
        assert_matches(model(*inputs, torch.zeros_like(text)), arrays["output_null"])


@pytest.mark.parametrize("name", SETTINGS)
def test_a_model_that_is_tuned_for_bf16_stays_near(name):
    model, _ = golden(name)
    inputs, way = example_inputs(model.spec), Execution(torch.device("cpu"), "bf16", False)
    expected = model(*inputs)
    with way.autocast():
        found = way.for_inference(model, model.spec.graph)(*inputs)
    assert found.dtype == torch.bfloat16 and (found - expected).norm() < 0.05 * expected.norm()


XAVIER = {"conv": (2 / (3 * 256 + 128 * 256)) ** 0.5, "mlp": (2 / (256 + 688)) ** 0.5}
STARTS = {  # each weight's root mean square; PyTorch's default is 1 / sqrt(3 inputs)
    "pmf_b16": {
        "label.weight": 1 / 16,
        "time.fc1.weight": 1 / 16,
        "embed.narrow.weight": (2 / (768 + 128)) ** 0.5,
        "context.with_label.offsets": 1 / 16,
        "context.placed.table": 0.02,
        **{f"u.0.{key}.weight": 0.32 / 16 for key in ("attn.qkv", "attn.out", "ffn.up")},
        "u.0.ffn.down.weight": 0.32 / 682**0.5,
        **dict.fromkeys(["u.0.gate1.gain.weight", "u.0.gate2.gain.weight", "head.out.weight"], 0),
    },
    "minit2i_b16": {
        "words.mask_token": 0.02,
        "caption.weight": (3 * 1024) ** -0.5,
        "embed.narrow.weight": XAVIER["conv"],
        "preamble.0.text_out.ffn.up.weight": XAVIER["mlp"],
        **{f"body.0.image_out.ffn.{key}.weight": XAVIER["mlp"] for key in ("up", "down")},
        "body.0.image_in.qkv.weight": (3 * 256) ** -0.5,
        "head.out.weight": 0,
    },
    "hdit_cifar10": {
        "label.weight": 1,
        "augmentation.code.weight": 1,
        "body.middle.0.attn.mix.q_norm.scale": 10,
        "body.middle.0.attn.qkv.weight": (3 * 512) ** -0.5,
        **{f"body.middle.0.{key}.weight": 0 for key in ("norm1.gain", "attn.out", "ffn.down")},
        "body.up.0.grow.share.weight": 0.5,
        "head.out.weight": 0,
    },
}


@pytest.mark.parametrize("name", STARTS)
def test_weights_start_as_published(name):
    torch.manual_seed(0)
    sizes = {} if "hdit" in name else {"width": 256, "heads": 4}
    weights = archspec.build(name, depths=[1, 1], **sizes).state_dict()
    found = {key: weights[key].square().mean().sqrt().item() for key in STARTS[name]}
    assert found == pytest.approx(STARTS[name], rel=0.07)


def test_pmf_imports_without_its_v_branch_and_with_its_rope_table(cli):
    weights = official_weights("pmf_tiny")
    weights = {key: tensor for key, tensor in weights.items() if not key.startswith("net.v_")}
    torch.save(weights | {"net.rope_freqs": torch.ones(16, 8, dtype=torch.complex64)}, "pmf.pt")
    model, arrays = imported(cli, "pmf", "pmf.pt"), golden("pmf_tiny")[1]
    assert list(model.spec.graph.outputs) == ["prediction"]
    assert model.spec.graph.cost.params == 188_320
    assert_matches(pmf_velocities(model, arrays)["prediction"], arrays["u"])


def resized(name, **sizes):
    """Random weights under the official keys, in the shapes that our model of these sizes has."""
    layout, ours = LAYOUTS[name], archspec.build(name, **sizes).state_dict()
    weights = {}
    for key, old in official_weights(name).items():
        [new] = renamed(layout, {key: old})
        whole = new.replace("[0]", "").replace("[1]", "").replace("[2]", "")
        if whole in ours:
            rows, *rest = ours[whole].shape
            shape = [rows // (1 if new == whole else 3 if "qkv" in new else 2), *rest]
            if old.ndim == 4:
                side = sizes["patch"] if "narrow" in new else 1
                shape = [rows, rest[0] // side**2, side, side]
            weights[key] = torch.randn([1] * (old.ndim - len(shape)) + shape)
    return weights


@pytest.mark.parametrize(
    ("family", "own", "unknown"),
    [
        ("pmf", {"classes": 3, "label_tokens": 1, "interval_tokens": 3, "span_tokens": 5}, []),
        ("minit2i", {"head_width": 12, "text_width": 10}, ["image_size=9", "text_tokens=5"]),
    ],
)
def test_sizes_are_read_from_the_tensors(cli, family, own, unknown):
    sizes = {"image_size": 9, "channels": 1, "patch": 3, "width": 40, "heads": 5, "hidden": 7}
    sizes |= {"depths": (1, 1), "bottleneck": 6} | own
    save_file(resized(f"{family}_tiny", **sizes), "w.safetensors")
    model = imported(cli, family, "w.safetensors", *(f"--set={text}" for text in unknown))
    assert {name: model.spec.graph.params[name] for name in sizes} == sizes


def test_a_published_size_brings_its_recipe(cli):
    sizes = {"image_size": 32, "patch": 32, "width": 1024, "heads": 16, "hidden": 8}
    save_file(resized("pmf_tiny", **sizes, depths=[0, 1]), "w.safetensors")
    spec = imported(cli, "pmf", "w.safetensors").spec
    assert (spec.train.noise_scale, spec.sample.cfg) == (4, 7.5)


def test_minit2i_asks_for_the_sizes_that_no_tensor_has(cli):
    file = REFERENCES / "minit2i_tiny.safetensors"
    assert "--set image_size=N --set text_tokens=N" in refusal(cli, "minit2i", file)
    assert "add --set text_tokens=N" in refusal(cli, "minit2i", file, TEXT_SIZES[0])
    assert "one set of weights" in refusal(cli, "minit2i", file, *TEXT_SIZES, "--ema=raw")


def test_minit2i_imports_from_a_diffusers_folder(cli):
    folder, weights = Path("transformer"), list(official_weights("minit2i_tiny").items())
    folder.mkdir()
    assert "no .safetensors" in refusal(cli, "minit2i", folder)
    for shard in 0, 1:
        save_file(dict(weights[shard::2]), folder / f"diffusion_pytorch_model-{shard}.safetensors")
    (folder / "config.json").write_text("{")
    assert "config.json is not" in refusal(cli, "minit2i", folder)
    config = {"image_size": 16, "prompt_length": 7, "llm": "some/encoder"}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(dict(weights), folder / "fp16.safetensors")
    assert "several sets" in refusal(cli, "minit2i", folder)
    (folder / "fp16.safetensors").unlink()
    model, (expected, _) = imported(cli, "minit2i", folder), golden("minit2i_tiny")
    assert model.spec.graph.inputs == expected.spec.graph.inputs
    assert model.spec.graph.origins["text"].encoder == "some/encoder"
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def test_minit2i_imports_from_a_training_checkpoint(cli):
    shorter = {"model.net.": "", "embedder": "embed", "txt_preamble_": "txt_", "double_": ""}
    shorter |= {"attn_proj": "proj", "_layer.norm_final": "_norm", "_layer.linear": ""}
    weights = official_weights("minit2i_tiny")
    for old, new in shorter.items():
        weights = {key.replace(old, new): tensor for key, tensor in weights.items()}
    halved = {key: tensor / 2 for key, tensor in weights.items()}
    checkpoint = {"step": 1, "ema": weights, "model": halved}
    torch.save(checkpoint | {"config": {"rope_style": "compat"}}, "run.pt")
    assert "rope_style" in refusal(cli, "minit2i", "run.pt", *TEXT_SIZES)
    torch.save(checkpoint | {"config": {"image_size": 16, "prompt_length": 7}}, "run.pt")
    expected = golden("minit2i_tiny")[0].state_dict()
    torch.testing.assert_close(imported(cli, "minit2i", "run.pt").state_dict(), expected)
    raw = imported(cli, "minit2i", "run.pt", "--ema=raw")
    assert torch.equal(2 * raw.caption.weight, expected["caption.weight"])


def test_jit_imports_from_safetensors(cli):
    file, start = GOLDEN / "jit_tiny.pth", "--set=context_start=1"
    save_file(read_torch_file(file)["model_ema1"], "jit.safetensors")
    found = imported(cli, "jit", "jit.safetensors", start).state_dict()
    torch.testing.assert_close(found, imported(cli, "jit", file, start).state_dict())


@pytest.mark.parametrize("family", ["jit", "pmf", "minit2i"])
def test_another_family_and_a_cut_file_are_refused(cli, family):
    file = REFERENCES / "hdit_tiny.safetensors"
    assert "is not laid out like" in refusal(cli, family, file)
    Path("cut.safetensors").write_bytes(file.read_bytes()[:-100])
    assert "not a safetensors file" in refusal(cli, family, "cut.safetensors")


@pytest.mark.parametrize("lost", ["shared_blocks.1.attn.k_proj", "v_final_layer", "mlp.w3"])
def test_a_checkpoint_that_lacks_a_tensor_is_refused(cli, lost):
    weights = official_weights("pmf_tiny")
    torch.save({key: tensor for key, tensor in weights.items() if lost not in key}, "pmf.pt")
    assert "pmf.pt" in refusal(cli, "pmf", "pmf.pt")
