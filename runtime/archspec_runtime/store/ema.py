"""The EMAs that a run tracks, and the weights that give any other width afterwards.

Post-hoc EMA is from Karras et al., arXiv 2312.02696. A profile that ends at step T weights each
step t in proportion to t ** gamma, and its width is its standard deviation as a share of T.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from archspec.spec.recipe import Score, Train

EMA_SET = "ema "  # begins the name of each EMA's weights in a checkpoint
WIDTH = "width "  # begins the name of a post-hoc EMA, as in `width 0.05`

type Profile = tuple[int, float]  # its last step, and its width


def tracked_emas(recipe: Train) -> dict[str, Callable[[int], float]]:
    """By name, with the decay at each step. The first is the one to sample from."""
    by_decay = {str(decay): partial(ema_decay, decay) for decay in recipe.ema}
    return {**by_decay, **{width_name(w): partial(power_decay, w) for w in recipe.tracked_widths}}


def scored_ema(settings: Score) -> list[str]:
    """The name of the one that a `score:` section asks for, if it asks."""
    if settings.ema_width:
        return [width_name(settings.ema_width)]
    return [] if settings.ema is None else [str(settings.ema)]


def width_name(width: float) -> str:
    return f"{WIDTH}{float(width)}"


def ema_decay(decay: float, step: int) -> float:
    """Until it reaches `decay`, the EMA leans on the last tenth or so of the run.

    It is 0 at the first step, so the initial weights never count. 0.9999 is reached at step 90,000.
    """
    return min(decay, (step - 1) / (step + 8))


def power_decay(width: float, step: int) -> float:
    return (1 - 1 / step) ** (exponent(width) + 1)


@cache
def exponent(width: float) -> float:
    """The largest gamma with width ** 2 = (gamma + 1) / ((gamma + 2) ** 2 (gamma + 3))."""
    return float(np.roots([1, 7, 16 - width**-2, 12 - width**-2]).real.max())


def post_hoc_coefficients(
    stored: Sequence[Profile], target: Profile
) -> tuple[NDArray[np.float64], float]:
    """The mix of stored profiles that is nearest to the target, and its relative error."""
    products = np.array([[_product(a, b) for b in stored] for a in stored])
    with_target = np.array([_product(a, target) for a in stored])
    shares = np.linalg.solve(products, with_target)
    shares /= shares.sum()
    square = 1 + (shares @ products @ shares - 2 * shares @ with_target) / _product(target, target)
    return shares, max(float(square), 0) ** 0.5


def _product(one: Profile, other: Profile) -> float:
    (early, a), (late, b) = ((step, exponent(width)) for step, width in sorted([one, other]))
    return (a + 1) * (b + 1) * (early / late) ** b / ((a + b + 1) * late)
