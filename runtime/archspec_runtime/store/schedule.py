"""What depends on the step: the learning rate, and the decay of an average. Steps count from 1."""

import math
from dataclasses import dataclass

from archspec import InputError
from archspec.spec.recipe import Train


@dataclass(frozen=True)
class Schedule:
    recipe: Train
    steps: int
    warmup_steps: int

    @classmethod
    def of(cls, recipe: Train, images: int) -> Schedule:
        def in_steps(steps: int | None, epochs: float | None) -> int:
            return math.ceil(epochs * images / recipe.batch_size) if epochs else steps or 0

        if not (steps := in_steps(recipe.steps, recipe.epochs)):
            raise InputError("the recipe does not say how long to train\n  hint: add --steps N")
        return cls(recipe, steps, in_steps(recipe.warmup_steps, recipe.warmup_epochs))

    def is_due(self, step: int, every: int) -> bool:
        """At each multiple of `every`, and at the last step."""
        return step == self.steps or (every > 0 and step % every == 0)

    def continues(self, other: Schedule, step: int) -> bool:
        """Whether the first steps of `other` had our rates, though its length may differ."""
        is_early = self.recipe.schedule == "constant" or step <= self.warmup_steps + 1
        return is_early or self.steps == other.steps

    def lr(self, step: int) -> float:
        peak, least = self.recipe.lr, self.recipe.min_lr
        if step <= self.warmup_steps:
            return peak * step / self.warmup_steps
        if self.recipe.schedule == "constant":
            return peak
        share = (step - self.warmup_steps - 1) / (self.steps - self.warmup_steps)
        return least + (peak - least) * (1 + math.cos(math.pi * share)) / 2


def ema_decay(decay: float, step: int) -> float:
    """Until it reaches `decay`, the average leans on the last tenth or so of the run.

    It is 0 at the first step, so the initial weights never count. 0.9999 is reached at step 90,000.
    """
    return min(decay, (step - 1) / (step + 8))
