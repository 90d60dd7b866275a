"""Ways to integrate dz/dt = v(z, t) from noise at t = 0 to an image at t = 1."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from archspec.spec.recipe import SOLVER_NAMES

Velocity = Callable[[Tensor, float], Tensor]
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
    """The last step is Euler's, since the velocity at t = 1 divides by zero."""
    for t, t_next in pairwise(times[:-1]):
        v = velocity(z, t)
        v_next = velocity(z + (t_next - t) * v, t_next)
        z = z + (t_next - t) * (v + v_next) / 2
    return euler(velocity, z, times[-2:])
