"""Each process against an answer that is known: Gaussian data's, and the official code's."""

import dataclasses
import math
import sys
from pathlib import Path

import pytest
import torch
from references import assert_matches, golden, gradient, text_of
from small_runs import RECIPE, column, state
from support import MICRO, ROOT, TINY, randomised

import archspec
from archspec_runtime import load_model, sample, train
from archspec_runtime.analysis.bench import random_batch, ready_trainer
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import LABEL, drop_conditions
from archspec_runtime.diffusion.flow import noised, per_image
from archspec_runtime.diffusion.guidance import GuidedDenoiser
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.objective import Objective

CPU = torch.device("cpu")
MEAN, STD, SCALE = 0.3, 0.4, 1.5  # of the data, and the noise's
GAUSSIAN = """
inputs: {z: {type: image, size: 1, channels: 1}, t: time, noise_level: scalar, span: scalar}
nodes: {same: identity}
outputs: {prediction: same}
"""


def spread(t):
    return ((t * STD) ** 2 + ((1 - t) * SCALE) ** 2) ** 0.5


def moved(z, t, t_next):
    """The flow keeps each point's distance from the mean, in standard deviations."""
    return t_next * MEAN + (z - t * MEAN) * spread(t_next) / spread(t)


def best_flow(z, t, level, span, outputs):
    t = per_image(t)
    return {"prediction": MEAN + t * STD**2 * (z - t * MEAN) / spread(t) ** 2}


def best_edm(scaled, t, level, span, outputs):
    """In the paper's own terms."""
    sigma = per_image(4 * level).exp()
    c_in = (sigma**2 + 0.25) ** -0.5
    c_skip, c_out, z = 0.25 * c_in**2, 0.5 * sigma * c_in, scaled / c_in
    denoised = MEAN + STD**2 * (z - MEAN) / (STD**2 + sigma**2)
    return {"prediction": (denoised - c_skip * z) / c_out}


def best_mean_flow(z, t, level, span, outputs):
    t, span = per_image(t).double(), per_image(span).double() + 1e-7
    return {"prediction": z + (1 - t) * (moved(z, t, t + span) - z) / span}


BEST = {"flow": best_flow, "edm": best_edm, "mean_flow": best_mean_flow}


def gaussian(write, process, **sample):
    recipe = {"process": process, "noise_scale": SCALE, "batch_size": 4000}
    floor = {} if process == "edm" else {"floor": 1e-3}
    return archspec.load(write(GAUSSIAN), train=recipe | floor, sample=sample)


@pytest.mark.parametrize(
    ("process", "solver", "steps", "within"),
    [
        *((process, "euler", 400, 1e-2) for process in ("flow", "edm")),
        *((process, "heun", 100, 2e-3) for process in ("flow", "edm")),
        *((process, "dpmpp_2m", 200, 2e-3) for process in ("flow", "edm")),
        *((process, "adams", 40, 2e-3) for process in ("flow", "edm")),
        *(("mean_flow", "euler", steps, 1e-5) for steps in (1, 3)),
    ],
)
def test_each_solver_takes_noise_to_gaussian_data(write, process, solver, steps, within):
    spec = gaussian(write, process, solver=solver, steps=steps)
    guided = GuidedDenoiser(BEST[process], process_of(spec), spec.sample)
    noise, start = SCALE * torch.linspace(-2, 2, 9).view(-1, 1, 1, 1), guided.times[0]
    assert start == pytest.approx(SCALE / (SCALE + 80) if process == "edm" else 0)
    expected = moved((1 - start) * noise, start, 1)
    assert (guided.solve(SOLVERS[solver], {}, noise) - expected).abs().max() < within


@pytest.mark.parametrize("process", BEST)
def test_the_known_answer_is_where_each_loss_is_least(write, process):
    """Its error has no part that z could explain. A changed answer's has."""
    spec = gaussian(write, process)
    torch.manual_seed(0)
    batch, own = random_batch(spec, CPU), process_of(spec)
    batch = dataclasses.replace(batch, x=MEAN + STD * batch.x, noise=SCALE * batch.noise)
    z = noised(batch.x, batch.noise, batch.t)

    def explained(model):
        outputs, targets = own.predict(model, z, batch, ["prediction"], ["prediction"])
        error = own.clean(outputs["prediction"], z, batch.t) - targets["prediction"]
        distance = (z - per_image(batch.t) * MEAN) / spread(per_image(batch.t))
        return (error * distance).mean().abs() / error.std()

    def changed(z, *rest, outputs):
        return {"prediction": BEST[process](z, *rest, outputs)["prediction"] + 0.2 * z}

    assert explained(BEST[process]) < 0.04 and explained(changed) > 0.2


def batch_of(process, x, noise, uniforms, conditions, is_null):
    draws = {name: value.float() for name, value in process.draw(uniforms.double()).items()}
    dropped = drop_conditions(conditions, process.signature.input_specs, is_null)
    noise = process.train.noise_scale * noise
    return Batch(x, draws.pop("t"), noise, dropped, is_null, conditions, draws, draws)


def as_uniform(normal):
    return torch.special.ndtr(normal.double())


def test_pmf_has_the_official_loss_and_gradients():
    """The official code takes the first rows for a span of 0 and for dropout; ours draws them."""
    model, arrays = golden("pmf_tiny")
    objective, rows = Objective(model.spec, CPU), torch.arange(8)
    times = [as_uniform(-arrays[name]) for name in ("draw_t", "draw_r")]
    others = [rows >= 4, torch.ones(8), *(arrays[f"draw_{n}"] for n in ("omega", "t_max", "t_min"))]
    uniforms = torch.stack([*times, *(value.double() for value in others)], 1)
    is_null, labels = rows < (arrays["draw_drop"] < 0.1).sum(), {LABEL: arrays["loss_labels"]}
    batch = batch_of(
        objective.process, arrays["loss_images"], arrays["draw_noise"], uniforms, labels, is_null
    )
    assert torch.equal(batch.y, arrays["loss_labels_dropped"])
    assert_matches(1 - batch.t, arrays["loss_t"])
    assert_matches(1 / (1 - batch.draws["guidance"]), arrays["loss_omega"])
    terms = objective(model, batch)
    sums = terms.detach() * batch.x[0].numel()
    assert_matches(sums[0], arrays["loss_sse_u"])
    assert_matches(sums[1], arrays["loss_sse_v"])
    assert_matches((sums / (sums + 0.01)).sum(0), arrays["loss_per_sample"])
    objective.total(terms).mean().backward()
    keys = [key for key in arrays if key.startswith("grad.")]
    assert len(keys) == 2
    for key in keys:
        assert_matches(gradient("pmf_tiny", model, key), arrays[key])


@pytest.mark.parametrize("steps", [1, 2])
def test_pmf_has_the_official_samples(steps):
    model, arrays = golden("pmf_tiny")
    given = arrays["sample_labels"], arrays["sample_noise"]
    assert_matches(sample(model, *given, steps=steps, precision="fp32"), arrays[f"sample_{steps}"])


def test_minit2i_has_the_official_loss_and_samples():
    model, arrays = golden("minit2i_tiny")
    objective = Objective(model.spec, CPU)
    conditions = {LABEL: torch.zeros(3, dtype=torch.long), "text": text_of(arrays)}
    drawn = arrays["draw_noise"], as_uniform(arrays["draw_t"])[:, None]
    batch = batch_of(
        objective.process, arrays["loss_images"], *drawn, conditions, arrays["draw_drop"] < 0.1
    )
    assert_matches(batch.t, arrays["loss_t"])
    assert_matches(objective.total(objective(model, batch)), arrays["loss_per_sample"])
    given = {
        "noise": 2 * arrays["sample_noise"],
        "inputs": {"text": (arrays["text"], arrays["mask"])},
    }
    for steps in (4, 25):
        found = sample(model, **given, steps=steps, precision="fp32")
        assert_matches(found, arrays[f"sample_{steps}"])


@pytest.mark.parametrize("weighting", ["karras", "snr", "soft_min_snr"])
def test_hdit_has_the_official_losses(weighting):
    model, arrays = golden("hdit_tiny", train={"weighting": weighting})
    labels, t = {LABEL: arrays["labels"]}, 1 / (1 + arrays["sigma"])
    batch = Batch(arrays["loss_images"], t, arrays["draw_noise"], labels, t < 0, labels)
    assert_matches(Objective(model.spec, CPU)(model, batch)[0], arrays[f"loss_{weighting}"])


def test_hdit_has_the_official_denoiser_samples_and_noise_levels():
    model, arrays = golden("hdit_tiny")
    process, labels, t = process_of(model.spec), arrays["labels"], 1 / (1 + arrays["sigma"])
    z = per_image(t) * arrays["z"]
    output = process.outputs(model, z, t, {LABEL: labels}, ["prediction"])["prediction"]
    assert_matches(process.clean(output, z, t), arrays["denoised"])
    times = torch.tensor(process.times(model.spec.sample), dtype=torch.float64)
    assert_matches(1 / times - 1, arrays["sample_sigmas"])
    assert_matches(
        sample(model, labels, arrays["sample_noise"], precision="fp32"), arrays["sample_5"]
    )
    t = process_of(archspec.load("hdit_flowers")).time(arrays["density_u"].double())
    assert_matches(1 / t - 1, arrays["density_sigma"])


def one_step_model(write, name):
    extends = name if archspec.load(name).learns_guidance else f"[{name}, lib/mean_flow]"
    return archspec.load(write(f"extends: {extends}"), image_size=16, train={"batch_size": 12})


@pytest.mark.parametrize("name", [name for name in TINY if name != "minit2i_tiny"])
def test_the_forward_derivative_of_each_family_is_the_backward_one(write, name):
    spec = one_step_model(write, name)
    torch.manual_seed(0)
    model, batch, process = (
        randomised(archspec.build(spec)),
        random_batch(spec, CPU),
        process_of(spec),
    )
    z, along, probe = torch.randn(3, *batch.x.shape)
    with torch.no_grad():
        rate = process.du_dt(model, z, along, batch, ["prediction"])["prediction"]
    step = torch.zeros(len(z), requires_grad=True)
    draws = batch.draws | {"span": batch.draws["span"] - step}
    given = z + per_image(step) * along, batch.t + step, batch.conditions
    (
        process.velocity(model, *given, ["prediction"], **draws)["prediction"] * probe
    ).sum().backward()
    expected = step.grad * (batch.draws["span"] > 0)
    assert 0 < expected.count_nonzero() < len(z)
    assert ((rate * probe).sum((1, 2, 3)) - expected).abs().max() < 2e-3 * expected.abs().max()


@pytest.mark.parametrize("process", ["flow", "edm", "mean_flow"])
@pytest.mark.parametrize("name", TINY)
def test_each_family_takes_a_step_under_each_process_or_names_the_input_it_lacks(name, process):
    recipe = {"process": process, "batch_size": 2}
    if process == "mean_flow" and "span" not in archspec.load(name).graph.inputs:
        with pytest.raises(archspec.SpecError, match="needs the input `span`"):
            archspec.load(name, train=recipe)
        return
    spec = archspec.load(name, image_size=16, train=recipe)
    trainer = ready_trainer(spec, Execution(CPU, "bf16", False))
    figures = trainer.train_step(random_batch(spec, CPU))
    assert 0 < figures["loss"] < math.inf and 0 < figures["grad_norm"] < math.inf


@pytest.mark.slow
def test_a_one_step_run_does_not_depend_on_stops_or_parts(write):
    spec, recipe = write("extends: [pixelu_tiny, lib/mean_flow]"), RECIPE | {"precision": "fp32"}
    for folder, steps, parts in (
        ("whole", 6, 1),
        ("resumed", 3, 1),
        ("resumed", 6, 1),
        ("parts", 6, 4),
    ):
        train(spec, folder, "cpu", **MICRO, train=recipe | {"steps": steps, "accumulation": parts})
    torch.testing.assert_close(state("resumed"), state("whole"), rtol=0, atol=0)
    assert column("parts") == pytest.approx(column("whole"), rel=1e-3)


@pytest.mark.parametrize(
    ("spec", "setting", "message"),
    [
        ("pmf_tiny", "sample.solver=heun", "`mean_flow` cannot use the solver `heun`"),
        ("pmf_tiny", "sample.cfg=0.5", "scales from 1 up"),
        ("jit_tiny", "train.process=emd", "did you mean `edm`"),
        ("jit_tiny", "train.weighting=snr", "it needs `train.process: edm`"),
        ("jit_tiny", "train.max_guidance=3", "a `guidance` input"),
        ("hdit_tiny", "train.predict=v", "changes nothing"),
        ("hdit_flowers", "train.time_mean=1", "changes nothing"),
    ],
)
def test_a_setting_that_the_process_cannot_use(cli, spec, setting, message):
    status, _, error = cli("train", spec, "--set", setting)
    assert status == 1 and message in error and not Path("runs").exists()


@pytest.mark.slow
def test_a_process_from_a_plugin_trains_samples_and_is_exported(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    plugin = "--plugin", ROOT / "docs/examples/my_process.py"
    assert cli("check", "jit_tiny", *plugin)[0] == 0
    recipe = RECIPE | {"steps": 2, "precision": "fp32"}
    for process in ("flow", "shifted_flow"):
        train("pixelu_tiny", process, "cpu", **MICRO, train=recipe | {"process": process})
    assert column("flow") != column("shifted_flow")
    model, noise = randomised(load_model("shifted_flow")), torch.randn(1, 3, 8, 8)
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1][0].item()))
    sample(model, [0], noise, solver="euler", steps=2)
    assert seen == [0, 0.25]
    assert cli("export", "shifted_flow", "--out=e.py", *plugin)[0] == 0
    exec(Path("e.py").read_text(), exported := {"__file__": "e.py", "__name__": "e"})
    expected = sample(load_model("shifted_flow"), [0], noise, steps=3, precision="fp32")
    torch.testing.assert_close(
        exported["sample"](exported["load"](), [0], noise, steps=3), expected
    )
