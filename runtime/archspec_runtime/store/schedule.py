"""What depends on the step: the learning rate, and what is due. Steps count from 1."""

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

    @property
    def ends_in_warmup(self) -> bool:
        return self.steps < self.warmup_steps

    def is_due(self, step: int, every: int) -> bool:
        """At each multiple of `every`, and at the last step."""
        return step == self.steps or (every > 0 and step % every == 0)

    @property
    def last_shared_step(self) -> float:
        """Up to this step, a longer run has the same rates."""
        if self.recipe.schedule == "cooldown":
            cooling = max(1, round(self.recipe.cooldown * self.steps))
            return max(self.warmup_steps, self.steps - cooling)
        return self.warmup_steps + 1 if self.recipe.schedule == "cosine" else math.inf

    def continues(self, other: Schedule, step: int) -> bool:
        """Whether the first steps of `other` had our rates, though its length may differ."""
        is_early = step <= min(self.last_shared_step, other.last_shared_step)
        return is_early or self.steps == other.steps

    def lr(self, step: int) -> float:
        peak, least = self.recipe.lr, self.recipe.min_lr
        if step <= self.warmup_steps:
            return peak * step / self.warmup_steps
        if self.recipe.schedule != "cosine":
            if step <= (start := self.last_shared_step):
                return peak
            return least + (peak - least) * (self.steps + 1 - step) / (self.steps + 1 - start)
        share = (step - self.warmup_steps - 1) / (self.steps - self.warmup_steps)
        return least + (peak - least) * (1 + math.cos(math.pi * share)) / 2
