from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import FASHION, MICRO, MICRO_FLAGS, TEACHER, RunsCode, randomised, save_old
lazy import timm
lazy import torchvision
lazy from torchmetrics.functional.image import learned_perceptual_image_patch_similarity, lpips

import archspec
from archspec.files import read_rows
from archspec_runtime import load_model, sample, train
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.diffusion.flow import noised
from archspec_runtime.training.objective import Objective

CPU = torch.device("cpu")


def batch_for(spec):
    x, noise = torch.rand(2, 2, *spec.image.shape, generator=torch.Generator().manual_seed(0))
    labels, is_null = {LABEL: torch.tensor([1, 2])}, torch.tensor([False, False])
    return Batch(2 * x - 1, torch.tensor([0.3, 0.99]), noise, labels, is_null, labels)


def terms_and_outputs(spec):
    model, batch = randomised(archspec.build(spec)), batch_for(spec)
    z = noised(batch.x, batch.noise, batch.t)
    outputs = model(z, batch.t, batch.y, outputs=list(spec.graph.outputs))
    return dict(zip(spec.losses, Objective(spec, CPU)(model, batch), strict=True)), outputs, model


def test_pseudo_huber_on_both_predictions():
    spec = archspec.load("pixsgr_tiny", train={"losses": {"flow": {"c": 0.1}}})
    terms, outputs, _ = terms_and_outputs(spec)
    for name, output, c in (("flow", "prediction", 0.1), ("early", "early", 0.3)):
        r = (outputs[output] - batch_for(spec).x) / torch.tensor([0.7, 0.03]).view(2, 1, 1, 1)
        torch.testing.assert_close(terms[name], ((r**2 + c**2).sqrt() - c).mean((1, 2, 3)))
    total = Objective(spec, CPU).total(torch.stack(list(terms.values())))
    torch.testing.assert_close(total, terms["flow"] + 0.5 * terms["early"])


@pytest.mark.parametrize("spatial_norm", [False, True])
def test_repa_compares_patches_and_sends_no_gradient_past_its_tap(teacher_file, spatial_norm):
    loss = {"teacher": TEACHER, "weights_file": teacher_file, "spatial_norm": spatial_norm}
    changes = {"repa_depth": 2, "repa_width": 384, "train": {"losses": {"repa": loss}}}
    spec = archspec.load("pixelu_tiny", **MICRO, **changes)
    terms, outputs, model = terms_and_outputs(spec)

    source = {"file": teacher_file}
    teacher = timm.create_model(TEACHER, True, pretrained_cfg_overlay=source, img_size=56).eval()
    rgb = torchvision.transforms.functional.normalize(
        (batch_for(spec).x + 1) / 2, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    target = teacher.forward_features(F.interpolate(rgb, 56, mode="bicubic"))[:, 5:]
    if spatial_norm:
        target = (target - 0.8 * target.mean(1, True)) / (target.std(1, keepdim=True) + 1e-6)
    ours = F.interpolate(outputs["repa"].mT.view(2, 384, 2, 2), 4, mode="bilinear").flatten(2).mT
    torch.testing.assert_close(terms["repa"], -F.cosine_similarity(ours, target, dim=-1).mean(1))

    terms["repa"].sum().backward()
    reached = {key for key, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    assert "body.middle.0.attn.qkv.weight" in reached
    assert not [key for key in reached if key.startswith(("body.up", "head"))]


@pytest.mark.parametrize(
    ("backbone", "network"), [("squeeze", "squeezenet1_1"), ("alex", "alexnet"), ("vgg", "vgg16")]
)
def test_lpips_is_torchmetrics_with_a_seeded_backbone(monkeypatch, tmp_path, backbone, network):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.manual_seed(0)
    with torch.device("meta"):
        model = torchvision.models.get_model(network)
    randomised(model.features.to_empty(device="cpu"))
    path = backbone_file(network)
    save_old(model.features.state_dict(prefix="features."), path)
    loss = {"backbone": backbone, "weight": 0.1}
    spec = archspec.load("pixsgr_tiny", train={"losses": {"lpips": loss}})
    x, batch = torch.rand(2, 3, 32, 32).requires_grad_(), batch_for(spec)
    found = Objective(spec, CPU).terms["lpips"](x, batch).mean()
    assert torch.autograd.grad(found, x)[0].any()

    save_old({"features.0.weight": RunsCode()}, path)
    with pytest.raises(archspec.InputError, match=path.name):
        Objective(spec, CPU)
    assert not Path("ran").exists()

    monkeypatch.setattr(lpips, "_get_tv_model_features", lambda *_, **__: model.features)
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))
    torch.testing.assert_close(
        found, learned_perceptual_image_patch_similarity(x, batch.x, backbone)
    )


def backbone_file(network):
    Path("hub/checkpoints").mkdir(parents=True)
    return Path(
        "hub/checkpoints", Path(torchvision.models.get_model_weights(network).DEFAULT.url).name
    )


@pytest.mark.slow
def test_pixsgr_trains_with_lpips(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.save(torchvision.models.squeezenet1_1().state_dict(), backbone_file("squeezenet1_1"))
    recipe = {"steps": 2, "batch_size": 2, "val_images": 2}
    recipe["losses"] = {"lpips": {"backbone": "squeeze", "weight": 0.1}}
    run = train("pixsgr_tiny", train=recipe, sample={"steps": 1})
    assert read_rows(run / "metrics.jsonl")[0]["loss_lpips"] > 0


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([*MICRO_FLAGS, "--set=repa_depth=1"], ["losses.repa.weights_file=FILE", "repa.weight=0"]),
        (["pixsgr_tiny", "--set=train.losses.lpips.weight=1"], ["vgg16-", "lpips.weight=0"]),
    ],
)
def test_weights_that_cannot_be_had_stop_a_run_before_it_starts(cli, monkeypatch, flags, advice):
    def unreachable(*arguments, **keywords):
        raise OSError("no network")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", unreachable)
    monkeypatch.setenv("TORCH_HOME", ".")
    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    status, _, err = cli("train", *flags)
    assert status == 1 and all(text in err for text in advice), err
    assert not Path("runs").exists()


def test_a_teacher_of_another_width_names_the_setting(cli, teacher_file):
    loss = f"--set=train.losses.repa={{teacher: {TEACHER}, weights_file: {teacher_file}}}"
    assert "--set repa_width=384" in cli("train", *MICRO_FLAGS, "--set=repa_depth=1", loss)[2]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.losses.flow.weight=0", "every loss is switched off"),
        ("train.losses.flow.kind=huber", "mse, pseudo_huber"),
        ("train.losses.repa.teachr=x", "`teacher`?"),
        ("train.losses.flow.output=erly", "unknown output `erly`"),
        ("train.losses.repa.output=prediction", "needs a grid of tokens"),
        ("sample.internal=0.1", "needs an image output `early`"),
    ],
)
def test_a_recipe_that_does_not_fit_the_model(cli, setting, message):
    status, _, err = cli("check", "jit_tiny", "--set", setting)
    assert status == 1 and err.startswith(f"--set {setting}: ") and message in err


@pytest.mark.parametrize("cfg", [1, 3])
def test_internal_guidance_acts_on_each_branch_inside_its_interval(cfg):
    model = randomised(archspec.build("pixsgr_tiny")).eval()
    z, t, y = torch.randn(1, 3, 32, 32), torch.zeros(1), torch.tensor([4])
    settings = {
        "solver": "euler",
        "steps": 1,
        "cfg": cfg,
        "cfg_interval": (0, 1),
        "precision": "fp32",
        "internal": 0.5,
    }

    def expected(scale):
        pairs = [model(z, t, c, outputs=["prediction", "early"]).values() for c in (y, y * 0 + 10)]
        conditional, null = (x + scale * (x - early) for x, early in pairs)
        return null + cfg * (conditional - null)

    for interval, scale in (((0, 0.5), 0.5), ((0.2, 0.7), 0)):
        found = sample(model, y, z, internal_interval=interval, **settings)
        torch.testing.assert_close(found, expected(scale), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.long
def test_the_cosine_with_the_real_dinov2_rises():
    loss = {"teacher": "vit_small_patch14_dinov2.lvd142m", "weight": 0.5, "grid": 4}
    recipe = {"data": FASHION, "steps": 100, "batch_size": 16, "losses": {"repa": loss}}
    run = train("pixelu_tiny", repa_depth=3, repa_width=384, train=recipe, sample={"steps": 1})
    cosines = [-row["loss_repa"] for row in read_rows(run / "metrics.jsonl")]
    assert cosines[0] < 0.3 and cosines[-1] > 0.6, cosines
    assert load_model(run).spec.losses["repa"].teacher == loss["teacher"]
