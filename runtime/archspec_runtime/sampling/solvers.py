"""Ways to integrate dz/dt = v(z, t) from noise at t = 0 to an image at t = 1."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]
Solver = Callable[[Velocity, Tensor, Sequence[float]], Tensor]


def euler(velocity: Velocity, z: Tensor, times: Sequence[float]) -> Tensor:
    for t, t_next in pairwise(times):
        z = z + (t_next - t) * velocity(z, t)
    return z


def heun(velocity: Velocity, z: Tensor, times: Sequence[float]) -> Tensor:
    """The last step is Euler's, since the velocity at t = 1 divides by zero."""
    for t, t_next in pairwise(times[:-1]):
        v = velocity(z, t)
        v_next = velocity(z + (t_next - t) * v, t_next)
        z = z + (t_next - t) * (v + v_next) / 2
    return euler(velocity, z, times[-2:])


SOLVERS: dict[str, Solver] = {"euler": euler, "heun": heun}
