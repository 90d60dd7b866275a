import json
import shutil
import signal
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import torch
from PIL import Image as Pillow
from small_runs import column, run
from support import FASHION, RunsCode, flags, save_old
lazy import torch_fidelity
lazy from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

import archspec
from archspec.files import read_rows
from archspec.spec.recipe import Score
from archspec_runtime import Stopped, score, train
from archspec_runtime.data import array_files
from archspec_runtime.data.sources import open_data
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.scoring import networks, reference
from archspec_runtime.scoring.metrics import compute_metrics
from archspec_runtime.scoring.networks import Dinov2
from archspec_runtime.scoring.scorer import Scorer

CPU = torch.device("cpu")


def pictures(folder, count, seed, levels=(0, 256)):
    """Blotches of colour, which even a random network tells apart."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(*levels, size=(count, 2, 2, 3), dtype=np.uint8)
    images = np.stack([Pillow.fromarray(image).resize((16, 16)) for image in coarse])
    Path(folder).mkdir()
    for index, image in enumerate(images):
        Pillow.fromarray(image).save(f"{folder}/{index:03d}.png")
    return images


def frechet(a, b):
    """Each trace of a square root through the features' own singular values, which is exact."""
    (mu_a, a), (mu_b, b) = ((x.mean(0), (x - x.mean(0)) / np.sqrt(len(x) - 1)) for x in (a, b))
    cross = scipy.linalg.svdvals(a @ b.T).sum()
    return np.square(mu_a - mu_b).sum() + np.square(a).sum() + np.square(b).sum() - 2 * cross


@pytest.fixture
def seeded_inception(monkeypatch):
    torch.save({}, "inception.pth")
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        net = FeatureExtractorInceptionV3("inception", ["2048"], "inception.pth")
    torch.manual_seed(0)
    for param in [param for param in net.parameters() if param.ndim > 1]:
        torch.nn.init.kaiming_normal_(param)
    # Blind to what all images share, or each would get much the same class probabilities.
    [[grey]] = net(torch.full((1, 3, 8, 8), 75, dtype=torch.uint8))
    net.fc.weight.copy_(100 * (net.fc.weight - (net.fc.weight @ grey).outer(grey) / grey.dot(grey)))
    save_old(net.state_dict(), "inception.pth")  # as the official file is
    return "inception.pth"


@pytest.mark.slow
def test_inception_metrics_are_torch_fidelitys(cli, seeded_inception):
    made, real = pictures("made", 30, 0, (0, 150)), pictures("real", 24, 1, (40, 256))
    options = "--metrics=fid,sfid,is,precision,recall", f"--inception-weights={seeded_inception}"
    found = json.loads(
        cli("score", "made", "--reference=real", "--json", "--save-reference=s.npz", *options)[1]
    )
    theirs = torch_fidelity.calculate_metrics(
        input1="made", input2="real", cuda=False, fid=True, isc=True, prc=True, verbose=False,
        feature_extractor="inception-v3-compat", feature_extractor_weights_path=seeded_inception,
        feature_layer_prc="2048", save_cpu_ram=True,
    )  # fmt: skip
    names = {"fid": "frechet_inception_distance", "is": "inception_score_mean"}
    for metric in ("fid", "is", "precision", "recall"):
        assert found[metric] == pytest.approx(theirs[names.get(metric, metric)], rel=1e-4)
    assert found["is"] > 1.05 and 0 < found["precision"] != found["recall"] > 0

    net, spatial = FeatureExtractorInceptionV3("inception", ["2048"], seeded_inception), []
    net.Mixed_6d.register_forward_hook(lambda _, x, mixed: spatial.append(mixed[:, :7].flatten(1)))
    for images in (made, real):
        net(torch.from_numpy(images).permute(0, 3, 1, 2))
    assert spatial[0].shape == (30, 2023)
    by_place = spatial[1].view(24, 7, 17, 17).mean(0).permute(1, 2, 0).flatten()
    np.testing.assert_allclose(np.load("s.npz")["mu_s"], by_place, rtol=1e-4, atol=1e-4)
    assert found["sfid"] == pytest.approx(frechet(*(x.double().numpy() for x in spatial)), rel=1e-4)

    # JiT's file has two arrays. ADM's has images too, over which its statistics win.
    saved = np.load("s.npz")
    np.savez("jit.npz", mu=saved["mu"], sigma=saved["sigma"])
    np.savez(
        "adm.npz", made[:12], **{key: saved[key] for key in ("mu", "sigma", "mu_s", "sigma_s")}
    )
    _, out, err = cli("score", "made", "--reference=jit.npz", options[1])
    assert (
        "jit.npz supports fid, is." in err
        and "FID (unofficial weights)" in out
        and f"{found['fid']:.2f}" in out
    )
    adm = json.loads(
        cli("score", "made", "--reference=adm.npz", "--json", options[1], "--metrics=fid,recall")[1]
    )
    assert adm["fid"] == pytest.approx(found["fid"], rel=1e-6) and adm["recall"] == 1


def test_only_the_whole_hash_makes_weights_official(seeded_inception, monkeypatch):
    official = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"
    for found, identity in {
        official: "official",
        official[:-1] + "0": "unofficial 6726825d",
    }.items():
        monkeypatch.setattr(networks, "file_hash", lambda _, found=found: found)
        assert (
            networks.Inception(Score(inception_weights=seeded_inception), CPU).identity == identity
        )


@pytest.mark.slow
def test_the_distance_is_scipys_for_a_folder_its_statistics_and_an_npz(scoring, cli, monkeypatch):
    made, real = pictures("made", 37, 0), pictures("real", 40, 1)
    scoring.pop("samples")
    network = Dinov2(Score(**scoring), CPU)
    features = [
        network(torch.from_numpy(x).permute(0, 3, 1, 2))["dinov2"].double().numpy()
        for x in (made, real)
    ]
    settings = "--json", *flags("score", scoring)
    first = json.loads(
        cli("score", "made", "--reference=real", "--save-reference=s.npz", *settings)[1]
    )
    assert first["fd_dinov2"] == pytest.approx(frechet(*features), rel=1e-4)
    assert score("made", "s.npz", score=scoring) == [first]
    monkeypatch.setattr(array_files, "LARGE_BYTES", 100)  # so that these are read from the disk
    for save in (np.savez, np.savez_compressed):
        save("made.npz", made)
        assert open_data("made.npz").images.path and score("made.npz", "real", score=scoring) == [
            first
        ]
    with pytest.raises(archspec.InputError, match=r"at 14 pixels.*not .* at 28 pixels"):
        score("made", "s.npz", score=scoring | {"dinov2_grid": 2})


@pytest.mark.slow
def test_statistics_are_cached_by_content(scoring, monkeypatch):
    pictures("made", 12, 0), pictures("real", 200, 1)
    scoring["reference_images"] = 200
    passes, compute = [], reference.statistics_of
    monkeypatch.setattr(reference, "statistics_of", lambda *a: passes.append(1) or compute(*a))
    first = score("made", "real", score=scoring)
    shutil.copytree("real", "copy")
    assert score("made", "copy", score=scoring) == first and len(passes) == 1
    Pillow.new("RGB", (16, 16)).save("copy/001.png")
    assert score("made", "copy", score=scoring)[0]["fd_dinov2"] != first[0]["fd_dinov2"]


def test_a_collapsed_generator_has_high_precision_and_low_recall():
    real = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    found = compute_metrics(["precision", "recall"], {"pool": 0.01 * real[:100]}, {"pool": real})
    assert found["precision"] > 0.9 and found["recall"] < 0.1


def test_the_inception_score_does_not_depend_on_class_order():
    logits = 50 * np.eye(10, dtype=np.float32).repeat(500, axis=0)
    assert compute_metrics(["is"], {"logits": logits}, {})["is"] > 9.8


@pytest.mark.slow
def test_a_sweep_of_ema_and_guidance_is_kept_in_the_run(cli, scoring, monkeypatch):
    run(ema=[0.9999, 0.5])
    command = "score", "run", "--ema=all", "--cfg=1,2", "--protocol=jit", *flags("score", scoring)
    results = json.loads(cli(*command, "--json")[1])
    assert [(r["sampled"]["ema"], r["sampled"]["cfg"]) for r in results] == [
        (ema, cfg) for ema in ("0.9999", "0.5", "raw") for cfg in (1, 2)
    ]
    assert (
        len({r["fd_dinov2"] for r in results}) == 6 and results[0]["protocol"]["labels"] == "even"
    )
    assert read_rows(Path("run/scores.jsonl")) == results and not list(Path("run").glob(".shards*"))
    monkeypatch.setattr(Sampler, "__call__", None)
    assert cli(*command)[1].split()[:4] == ["step", "ema", "cfg", "FD-DINOv2"]


@pytest.mark.slow
def test_an_interrupted_score_draws_only_the_rest(scoring, monkeypatch, capsys):
    run(steps=1)
    monkeypatch.setattr(Scorer, "__call__", lambda *_: sys.exit(75))
    with pytest.raises(SystemExit):
        score("run", score=scoring)
    monkeypatch.setattr(Scorer, "__call__", lambda *_: {"fd_dinov2": 1.0})
    monkeypatch.setattr(Sampler, "__call__", None)
    score("run", score=scoring)
    assert "12 of the 12 images are already sampled" in capsys.readouterr().err


@pytest.mark.slow
def test_stored_statistics_are_checked_and_keep_the_number_of_images_apart(scoring):
    pictures("made", 12, 0)
    np.savez("adm.npz", pictures("real", 30, 1), mu=np.zeros(1), sigma=np.zeros(1))
    few, many = (
        score("made", "adm.npz", score=scoring | {"reference_images": n})[0] for n in (10, 20)
    )
    assert few["protocol"] != many["protocol"]
    np.savez("wrong.npz", mu_dinov2=np.zeros(5), sigma_dinov2=np.eye(5))
    with pytest.raises(archspec.InputError, match=r"shape \(384,\)"):
        score("made", "wrong.npz", score=scoring)


def scored_run(scoring, **recipe):
    recipe = {"steps": 5, "batch_size": 2, "score_every": 2, "val_images": 2} | recipe
    train("jit_tiny", "run", image_size=8, train=recipe, sample={"steps": 1}, score=scoring)
    return [row["sampled"]["step"] for row in read_rows(Path("run/scores.jsonl"))]


@pytest.mark.slow
def test_training_scores_at_intervals(scoring):
    assert scored_run(scoring) == [2, 4, 5]


@pytest.mark.slow
@pytest.mark.parametrize(
    "error", [archspec.InputError("no"), ValueError("no"), torch.OutOfMemoryError("no")]
)
def test_a_failed_score_leaves_the_training_alone(scoring, monkeypatch, capsys, error):
    with monkeypatch.context() as patch:
        patch.setattr(Scorer, "__call__", Mock(side_effect=error))
        assert scored_run(scoring) == [] and column("run", "step") == [5]
    assert "Cannot score step 2: no" in capsys.readouterr().err
    assert scored_run(scoring) == [2, 4, 5]


@pytest.mark.slow
def test_a_resumed_run_trains_without_its_scoring_network(scoring):
    scored_run(scoring, steps=2)
    assert scored_run(scoring | {"dinov2_weights": "gone"}) == [2] and column("run", "step") == [
        2,
        5,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["signal", "clock"])
def test_a_stop_does_not_wait_for_a_score_and_the_next_start_makes_it(
    scoring, monkeypatch, after_step, by
):
    def slow(*arguments):
        if by == "signal":
            signal.raise_signal(signal.SIGTERM)
        time.sleep(60)
        finished.append(1)

    finished, nearly_over = [], time.monotonic() + 3600 - 3  # however long two steps have taken
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="Saved step 2"):
        patch.setattr(Scorer, "__call__", slow)
        after_step(2, lambda _: patch.setattr(time, "monotonic", lambda: nearly_over))
        scored_run(scoring, max_minutes=60 if by == "clock" else None)
    assert not finished
    assert scored_run(scoring, keep_checkpoints=1, checkpoint_every=1) == [2, 4, 5]


@pytest.mark.slow
def test_unreadable_images_are_skipped_in_a_score_too(scoring):
    pictures("photos", 14, 0), pictures("made", 12, 1)
    Path("photos/005.png").write_bytes(b"junk")
    assert scored_run(scoring, data="photos", skip_unreadable=True) == [2, 4, 5]
    with pytest.raises(archspec.InputError, match=r"005\.png"):
        score("made", "photos", score=scoring)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--reference=jit.npz", "--metrics=recall"],
            "supports fid, is.\njit.npz lacks what recall",
        ),
        (["--metrics=fid"], "cannot download Inception"),
        (["--inception-weights=code.pth"], "code.pth is truncated, or is not a torch file"),
        (["--inception-weights=other.pth"], "does not hold torch-fidelity's"),
        (["--ema=0.5"], "has no EMA `0.5`"),
        (["--n=3"], "10 samples or more"),
        (["--metrics=kid"], "`metrics` cannot be kid"),
    ],
)
def test_mistakes_are_found_before_sampling(cli, monkeypatch, tmp_path, options, message):
    def unreachable(*arguments):
        raise OSError("no network")

    run(steps=1)
    np.savez("jit.npz", mu=np.zeros(2048), sigma=np.zeros((2, 2)))
    save_old(RunsCode(), "code.pth"), torch.save({"weight": torch.ones(1)}, "other.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    monkeypatch.setattr(Sampler, "__call__", None)
    status, _, err = cli("score", "run", *options)
    assert status == 1 and message in err and not Path("ran").exists()


@pytest.mark.slow
def test_the_real_dinov2_sees_blur_and_noise():
    images, settings = (
        open_data(str(FASHION)).images.array,
        {"metrics": "fd_dinov2", "dinov2_grid": 4},
    )
    np.savez("real.npz", images[:400])
    other, rng = images[400:700].astype(float), np.random.default_rng(0)

    def distance(spoilt):
        np.savez("made.npz", spoilt.clip(0, 255).astype(np.uint8))
        return score("made.npz", "real.npz", score=settings)[0]["fd_dinov2"]

    clean = distance(other)
    blurred = [distance(scipy.ndimage.gaussian_filter(other, (0, s, s))) for s in (0.7, 1.5)]
    noised = [distance(other + rng.normal(0, s, other.shape)) for s in (15, 50)]
    assert clean < blurred[0] < blurred[1] and clean < noised[0] < noised[1]


@pytest.mark.slow
def test_the_real_dinov2_distance_falls_during_training():
    settings = {"metrics": "fd_dinov2", "dinov2_grid": 4, "samples": 200, "reference_images": 500}
    recipe = {"data": FASHION, "steps": 240, "score_every": 80, "compile": False}
    sampler = {"steps": 5, "cfg": 1}
    folder = train("jit_tiny", depths=[2], train=recipe, sample=sampler, score=settings)
    distances = [row["fd_dinov2"] for row in read_rows(folder / "scores.jsonl")]
    assert len(distances) == 3 and distances == sorted(distances, reverse=True), distances
