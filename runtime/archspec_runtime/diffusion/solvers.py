"""Ways to integrate dz/dt = v(z, t) from noise at t = 0 to an image at t = 1."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from archspec.spec.recipe import SOLVER_NAMES
from archspec_runtime.diffusion.flow import even_times
from archspec_runtime.diffusion.guidance import Velocity

Solver = Callable[[Velocity, Tensor, Sequence[float]], Tensor]


SOLVERS: dict[str, Solver] = {}


def solver(function: Solver) -> Solver:
    """Offer `function(velocity, z, times)` as a recipe's `sample.solver`, under its own name."""
    SOLVERS[function.__name__] = function
    SOLVER_NAMES.add(function.__name__)
    return function


@solver
def euler(velocity: Velocity, z: Tensor, times: Sequence[float]) -> Tensor:
    for t, t_next in pairwise(times):
        z = z + (t_next - t) * velocity(z, t)
    return z


@solver
def heun(velocity: Velocity, z: Tensor, times: Sequence[float]) -> Tensor:
    """The last step is Euler's, since the velocity at t = 1 divides by zero.

    Heun's steps in sigma, which are EDM's, have the same correction times t_next / t.
    """
    in_sigma = getattr(velocity, "in_sigma", False)
    for t, t_next in pairwise(times[:-1]):
        v = velocity(z, t)
        v_next = velocity(z + (t_next - t) * v, t_next)
        twice = 2 * v + t_next / t * (v_next - v) if in_sigma else v + v_next
        z = z + (t_next - t) * twice / 2
    return euler(velocity, z, times[-2:])


@solver
def adams(velocity: Velocity, z: Tensor, times: Sequence[float]) -> Tensor:
    """An exponential Adams method of order 3 on the predicted image x, with one evaluation a step.

    dz/dt = (x - z) / max(1 - t, floor) is linear in z, so only x is approximated, by a polynomial
    through its last values. Each new value also corrects the step that led to it, at no cost.
    x jumps where guidance switches, so the method starts again there.
    """
    even = even_times(len(times) - 1)
    for first, last in pairwise([times[0], *velocity.switches, 1.0]):
        start, stop = (_interpolated(t, times, even) for t in (first, last))
        steps = max(1, round((len(times) - 1) * (stop - start)))
        inner = (start + (stop - start) * i / steps for i in range(1, steps))
        known: list[tuple[float, Tensor]] = []
        before = z
        for t, t_next in pairwise([first, *(_interpolated(i, even, times) for i in inner), last]):
            x = z + max(1 - t, velocity.floor) * velocity(z, t + 1e-12)  # on this side of a switch
            known = [*known[-3:], (t, x)]
            if len(known) > 1:
                z = _exponential_step(before, known, known[-2][0], t, velocity.floor)
            before, z = z, _exponential_step(z, known[-3:], t, t_next, velocity.floor)
    return z


@solver
def dpmpp_2m(velocity: Velocity, z: Tensor, times: Sequence[float]) -> Tensor:
    """DPM-Solver++(2M) (arXiv 2211.01095), with the exact integral of its line through x.

    That is Euler's step and a correction, where h is the step in log(t / (1 - t)).
    """
    last = None
    for t, t_next in pairwise(times):
        v = velocity(z, t)
        x, z = z + max(1 - t, velocity.floor) * v, z + (t_next - t) * v
        if t > 0 and t_next < 1:
            h = math.log(t_next * (1 - t) / (t * (1 - t_next)))
            if last:
                z = z + t_next * (h + math.expm1(-h)) / last[0] * (x - last[1])
            last = h, x
    return z


def _interpolated(value: float, grid: Sequence[float], other: Sequence[float]) -> float:
    """The point of the `other` grid that stands where `value` does in `grid`."""
    if list(grid) == list(other):
        return value
    i = min(bisect_right(grid, value), len(grid) - 1)
    share = (value - grid[i - 1]) / (grid[i] - grid[i - 1])
    return other[i - 1] + share * (other[i] - other[i - 1])


def _exponential_step(
    z: Tensor, known: list[tuple[float, Tensor]], t: float, t_next: float, floor: float
) -> Tensor:
    """Where z is at `t_next`, if x is the polynomial through `known`.

    With s the integral of 1 / max(1 - t, floor), z keeps exp(s - s_next) of itself, and takes the
    rest from the mean of x over u = exp(s' - s_next). Gauss-Legendre quadrature gives that mean.
    """
    floor = max(floor, 1e-12)
    knee = -math.log(floor)
    s, s_next = (
        -math.log(1 - a) if a < 1 - floor else knee + 1 - (1 - a) / floor for a in (t, t_next)
    )
    kept, outer = math.exp(s - s_next), math.sqrt(0.15)
    z = kept * z
    for place, share in ((0.5 - outer, 5 / 18), (0.5, 8 / 18), (0.5 + outer, 5 / 18)):
        at = s_next + math.log(kept + (1 - kept) * place)
        time = 1 - math.exp(-at) if at < knee else 1 - floor * (knee + 1 - at)
        for own, x in known:
            basis = math.prod((time - other) / (own - other) for other, _ in known if other != own)
            z = z + (1 - kept) * share * basis * x
    return z
