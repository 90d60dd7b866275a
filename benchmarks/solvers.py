"""Each solver's error against its evaluations, on small models trained on Fashion-MNIST.

python -m benchmarks.solvers CHART.png [JIT_RUN OTHER_RUN ...]
"""

import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import archspec
import archspec_runtime
from archspec.spec.recipe import Sample
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.diffusion.flow import even_times
from archspec_runtime.diffusion.guidance import GuidedDenoiser, Velocity
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.sampling.sampler import Sampler, seeded_noise
from archspec_runtime.system.devices import pick_device
from archspec_runtime.system.plots import new_figure, save_figure
from benchmarks.jit import ByHand
from benchmarks.timing import interleaved, report

STEPS = {"euler": [20, 50, 100], "heun": [10, 20, 50], "adams": [10, 20, 30, 50]}
PAPERS: dict[str, Any] = {"cfg": 2.9, "floor": 0.05}
INTERVALS = [(0.1, 1.0), (0.0, 1.0)]


def runge_kutta(velocity: Velocity, z: Tensor) -> Tensor:
    """Steps of order 4, each on its own side of a switch. They resolve a U-Net's sin(1000 t)."""
    for t, t_next in pairwise(even_times(400)):
        h, first = t_next - t, velocity(z, t + 1e-9)
        second = velocity(z + h / 2 * first, t + h / 2)
        third = velocity(z + h / 2 * second, t + h / 2)
        z = z + h / 6 * (first + 2 * second + 2 * third + velocity(z + h * third, t_next - 1e-9))
    return z


@torch.no_grad()
def chart(model: Any, interval: tuple[float, float], axes: Any) -> None:
    spec = archspec.load(model.spec, sample=PAPERS | {"cfg_interval": interval})
    velocity = GuidedDenoiser(model, process_of(spec), spec.sample).velocity(
        {LABEL: torch.arange(10)}
    )
    noise, title = seeded_noise(spec, 0, range(10)), f"{spec.name}, CFG 2.9 on {interval}"
    exact = runge_kutta(velocity, noise)
    for name, counts in STEPS.items():
        evaluations = [2 * steps - 1 if name == "heun" else steps for steps in counts]
        found = [SOLVERS[name](velocity, noise, even_times(steps)) for steps in counts]
        errors = [127.5 * (z - exact).square().mean().sqrt().item() for z in found]
        axes.loglog(evaluations, errors, "o-", label=name)
        pairs = ", ".join(f"{n}: {error:.2f}" for n, error in zip(evaluations, errors, strict=True))
        print(f"{title:42} {name:6} {pairs}", flush=True)
    axes.set(title=title, xlabel="evaluations", ylabel="RMS error, in grey levels")
    axes.set_xticks([10, 20, 30, 50, 100], ["10", "20", "30", "50", "100"])
    axes.tick_params("x", which="minor", labelbottom=False)
    axes.grid(which="both", alpha=0.25)
    axes.legend()


@torch.no_grad()
def race(model: Any) -> None:
    """The default solver at its default steps, beside the hand-written JiT's 50 steps of Heun."""
    spec = archspec.load(model.spec, sample=PAPERS | {"cfg_interval": (0.1, 1.0)})
    device, labels, noise = pick_device(), torch.arange(40) % 10, seeded_noise(spec, 0, range(40))
    recipe = Sample(**PAPERS, compile=True)
    ours = Sampler(model, recipe, device, len(labels))
    peer = ByHand(archspec.load(spec, sample={"steps": 50}), ours.execution)
    sides = {
        "peer": partial(peer.sample, labels.to(device), noise.to(device)),
        "archspec": partial(ours, {LABEL: labels}, noise),
    }
    report(f"{spec.name}, Heun-50 against {recipe.solver}-{recipe.steps}", interleaved(sides, 3))


if __name__ == "__main__":
    recipe = {"data": "fashion-mnist", "steps": 1500}
    names = "jit_tiny", "ddpm_unet_tiny"
    runs = sys.argv[2:] or [str(archspec_runtime.train(name, train=recipe)) for name in names]
    figure = new_figure(9, 3.2 * len(runs))
    for run, row in zip(runs, figure.subplots(len(runs), 2, squeeze=False), strict=True):
        for interval, axes in zip(INTERVALS, row, strict=True):
            chart(archspec_runtime.load_model(run), interval, axes)
    save_figure(figure, Path(sys.argv[1]))
    race(archspec_runtime.load_model(runs[0]))
