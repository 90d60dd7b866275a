from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image as Pillow
from safetensors.torch import save_file
from scipy.integrate import solve_ivp
from support import MICRO, randomised

import archspec
from archspec.spec.loader import SHIPPED, specs_in
from archspec_runtime import load_model, sample, save_model
from archspec_runtime.diffusion.flow import even_times, noised
from archspec_runtime.diffusion.guidance import Velocity
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.sampling.shards import to_pixels
from archspec_runtime.system.seeds import shuffled

EXACT = {"steps": 4, "precision": "fp32"}


def micro(**changes):
    return randomised(archspec.build("pixelu_tiny", **MICRO | changes))


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2)])
def test_a_solver_has_its_order(solver, order):
    def error(steps):
        times = [i / steps for i in range(steps + 1)]
        z = SOLVERS[solver](lambda z, t: 2 * t * z, torch.ones(1, dtype=torch.float64), times)
        return abs(z.item() - np.e)

    assert np.log2(error(64) / error(128)) == pytest.approx(order, abs=0.1)


def adams_error(steps, floor=0, switches=()):
    """On data from N(m, 1), where m jumps at each switch, against SciPy's solution."""

    def at(z, t):
        mean = 0.5 + sum(t > switch for switch in switches)
        x = mean + t * (z - t * mean) / (t**2 + (1 - t) ** 2)
        return (x - z) / max(1 - t, floor)

    exact = [1.0]
    for start, stop in pairwise([0, *switches, 1 - 1e-9]):
        solution = solve_ivp(
            lambda t, z: at(z, t), (start + 1e-13, stop), exact, rtol=1e-11, atol=1e-13
        )
        exact = solution.y[:, -1]
    assert floor or switches or exact[0] == pytest.approx(1.5)  # the noise, moved by m
    z = torch.ones(1, dtype=torch.float64)
    return abs(
        SOLVERS["adams"](Velocity(at, floor, switches), z, even_times(steps)).item() - exact[0]
    )


@pytest.mark.parametrize("switches", [[], [0.25]])
def test_adams_has_order_three_also_across_a_switch(switches):
    assert np.log2(adams_error(80, 0, switches) / adams_error(160, 0, switches)) > 2.8
    assert adams_error(160, 0.05, switches) < 1e-4


@pytest.mark.parametrize(
    ("settings", "classes", "passes"),
    [
        ({"cfg": 2.9, "cfg_interval": (0.1, 1)}, 10, 187),
        ({"cfg": 2.9, "cfg_interval": (0, 1)}, 10, 198),
        ({"cfg": 1}, 10, 99),
        ({}, 0, 99),  # the spec's own scale is 2
    ],
)
def test_the_null_pass_runs_only_where_it_is_needed(settings, classes, passes):
    model, seen = micro(classes=classes), []
    model.register_forward_hook(lambda _, inputs, output: seen.append(len(inputs[0])))
    sample(model, [0], solver="heun", steps=50, **settings)
    assert sum(seen) == passes


@pytest.mark.parametrize(("classes", "channels"), [(1, 1), (10, 4), (1001, 3)])
def test_guidance_uses_the_models_own_null_label_on_every_channel(classes, channels):
    model = micro(classes=classes, channels=channels).eval()
    z, t, label = torch.randn(1, channels, 8, 8), torch.zeros(1), torch.tensor([classes - 1])
    found = sample(
        model, label, z, solver="euler", steps=1, cfg=3, cfg_interval=(0, 1), precision="fp32"
    )
    null, conditional = model(z, t, label + 1), model(z, t, label)
    torch.testing.assert_close(found, null + 3 * (conditional - null), atol=1e-4, rtol=1e-4)


def test_a_model_that_never_saw_the_null_label_is_not_guided_by_default():
    model = micro(train={"label_dropout": 0})
    assert torch.equal(
        sample(model, [1], seed=0, **EXACT), sample(model, [1], seed=0, cfg=1, **EXACT)
    )


@pytest.mark.parametrize("predict", ["x", "v", "noise"])
def test_a_perfect_prediction_of_any_kind_gives_the_image(predict):
    x, noise, t = torch.randn(3, 1, 4, 4), torch.randn(3, 1, 4, 4), torch.tensor([0.1, 0.5, 0.99])
    output = {"x": x, "v": x - noise, "noise": noise}[predict]
    clean = process_of(archspec.load("jit_tiny", train={"predict": predict})).clean
    torch.testing.assert_close(clean(output, noised(x, noise, t), t), x, atol=1e-5, rtol=0)


def test_samples_do_not_depend_on_the_batch_size_and_leave_the_model_alone():
    model = micro(dropout=0.5, dropped=[0, 1]).train()
    whole = sample(model, [0, 1, 2, 3, 4], seed=7, **EXACT)
    torch.testing.assert_close(
        sample(model, [0, 1, 2], seed=7, batch_size=2, **EXACT), whole[:3], atol=1e-4, rtol=0
    )
    assert model.training and all(
        p.dtype == torch.float32 and p.requires_grad for p in model.parameters()
    )


def test_bf16_is_close_to_float32():
    model = micro()
    exact, fast = (
        sample(model, [1], seed=0, steps=4, cfg=1, precision=p) for p in ("fp32", "bf16")
    )
    assert fast.dtype == torch.float32 and 0 < (exact - fast).std() < 0.1 * exact.std()


def test_pixels_are_rounded_and_clipped():
    images = torch.tensor([-3, -1, 0.4 / 127.5 - 1, 0.6 / 127.5 - 1, 1, 9]).view(1, 1, 1, 6)
    assert to_pixels(images).flatten().tolist() == [0, 0, 0, 1, 255, 255]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [11]}, "no label 11"),
        ({"labels": []}, "list of whole numbers"),
        ({"labels": [1], "noise": torch.zeros(1, 3, 4, 4)}, "these images need"),
        ({"labels": [1], "solver": "huen"}, "huen"),
        ({"labels": [1], "cgf": 2}, "did you mean `cfg`"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(archspec.InputError, match=message):
        sample(micro(), **arguments)


def test_each_kind_of_output_holds_the_same_samples(cli):
    save_model(micro(), "m.safetensors")
    for out in ("s.npz", "s.png", "folder"):
        flags = "--n=20", "--steps=2", "--seed=3", "--out", out
        assert cli("sample", "m.safetensors", *flags)[:2] == (0, f"{out}\n")
    images, labels = np.load("s.npz").values()
    assert labels.tolist() != sorted(labels) == sorted(list(range(10)) * 2)
    images, labels = (array[np.argsort(shuffled(20, 0))] for array in (images, labels))
    assert labels.tolist() == list(range(10)) * 2
    assert np.array_equal(
        images, to_pixels(sample(load_model("m.safetensors"), labels, seed=3, steps=2))
    )
    assert np.array_equal(Pillow.open("folder/000013_class3.png"), images[13])
    assert np.array_equal(np.asarray(Pillow.open("s.png"))[10:18, 30:38], images[13])


def test_classes_by_name_or_number(cli):
    model = micro(classes=3)
    model.class_names = ("cat", "dog", "eel")
    save_model(model, "m.safetensors")
    cli("sample", "m.safetensors", "--n=3", "--steps=1", "--class=dog", "--class=2", "--out=s.npz")
    assert sorted(np.load("s.npz")["arr_1"]) == [1, 1, 2]
    assert "did you mean `dog`" in cli("sample", "m.safetensors", "--class=dgo", "--out=t.npz")[2]


def test_an_existing_output_is_replaced_only_when_asked(cli):
    save_model(micro(), "m.safetensors")
    Path("s.png").write_text("mine")
    command = "sample", "m.safetensors", "--n=1", "--steps=1", "--out=s.png"
    assert "--force" in cli(*command)[2] and Path("s.png").read_text() == "mine"
    assert cli(*command, "--force")[0] == 0 and Pillow.open("s.png").size == (8, 8)


@pytest.mark.parametrize("name", ["missing", "empty", "cut.safetensors", "other.safetensors"])
def test_a_wrong_model_is_an_error_and_nothing_is_written(cli, name):
    Path("empty").mkdir()
    save_model(micro(), "m.safetensors")
    Path("cut.safetensors").write_bytes(Path("m.safetensors").read_bytes()[:-100])
    save_file({"a": torch.ones(1)}, "other.safetensors")
    status, _, err = cli("sample", name, "--out=s.png")
    assert status == 1 and err.startswith(name) and not Path("s.png").exists()


def test_a_stated_scale_is_used_or_refused(write):
    write("extends: jit_l16\ntrain: {label_dropout: 0}\n", "base.yaml")
    assert archspec.load("base.yaml").sample.cfg == 1
    assert archspec.load("jit_l16", train={"label_dropout": 0}).sample.cfg == 1
    assert archspec.load(write("extends: base\nsample: {cfg: 3}")).sample.cfg == 3
    text = "extends: jit_l16\nsample: {cfg: 3}\n"
    assert archspec.load(write(text + "train: {label_dropout: 0}")).sample.cfg == 3
    with pytest.raises(archspec.SpecError, match=r"`cfg: 3` \(mine.yaml:2:15\) has no null label"):
        archspec.load(write(text), train={"label_dropout": 0})


def runge_kutta(velocity, z, times):
    """As a plugin's solver might, it also asks for the velocity at t = 1."""
    for t, t_next in pairwise(times):
        h, first = t_next - t, velocity(z, t)
        second = velocity(z + h / 2 * first, t + h / 2)
        third = velocity(z + h / 2 * second, t + h / 2)
        z = z + h / 6 * (first + 2 * second + 2 * third + velocity(z + h * third, t + h))
    return z


@pytest.mark.parametrize("solver", [*SOLVERS.values(), runge_kutta], ids=lambda s: s.__name__)
@pytest.mark.parametrize("steps", [30, 50])
def test_by_default_a_sample_lands_on_the_prediction(solver, steps, monkeypatch):
    monkeypatch.setitem(SOLVERS, "adams", solver)
    model = archspec.build("pixelu_tiny", **MICRO)
    model.head.out.bias.data.fill_(0.5)  # which is then all that it predicts
    found = sample(model, [0], seed=0, steps=steps, precision="fp32")
    torch.testing.assert_close(found, torch.full_like(found, 0.5), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_only_published_samplers_keep_a_floor():
    for name in (path.stem for path in specs_in(SHIPPED)):
        published = dict.fromkeys(["jit", "pixelu", "pmf", "minit2i"], 0.05) | {"pixsgr": 0.03}
        floors = {} if name.endswith("tiny") else published
        assert archspec.load(name).sample.floor == floors.get(name.split("_")[0], 0), name


def test_python_takes_class_names():
    model = micro(classes=2)
    model.class_names = ("cat", "dog")
    assert torch.equal(*(sample(model, labels, seed=0, **EXACT) for labels in (["dog", 0], [1, 0])))
