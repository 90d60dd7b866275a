"""A spec that has passed every check: its graph and its recipe."""

from dataclasses import dataclass
from typing import Any, Self

from archspec.graph.ir import PREDICTION, Graph
from archspec.graph.types import Image, Label, Scalar
from archspec.spec.diagnostics import Problem
from archspec.spec.document import Document
from archspec.spec.losses import Loss
from archspec.spec.processes import PROCESS_RULES
from archspec.spec.recipe import SECTIONS, Data, Sample, Score, Train


@dataclass(frozen=True, eq=False)
class Spec:
    document: Document
    graph: Graph
    data: Data
    train: Train
    sample: Sample
    score: Score

    @property
    def name(self) -> str:
        return self.document.name

    @property
    def image(self) -> Image:
        return next(kind for kind in self.graph.inputs.values() if isinstance(kind, Image))

    @property
    def classes(self) -> int:
        """The number of classes, which is also the null label. 0 for a model without labels."""
        return sum(kind.classes for kind in self.graph.inputs.values() if isinstance(kind, Label))

    @property
    def is_droppable(self) -> bool:
        """Whether it has a condition that dropout and guidance make null."""
        return bool(self.classes) or any(o.droppable for o in self.graph.origins.values())

    @property
    def scalars(self) -> dict[str, str]:
        """The inputs that the process gives, each with which of its scalars it is."""
        origins, types = self.graph.origins.items(), self.graph.inputs
        return {name: origin.source for name, origin in origins if isinstance(types[name], Scalar)}

    @property
    def learns_guidance(self) -> bool:
        is_mean = "span" in PROCESS_RULES[self.train.process].needs
        return is_mean and "guidance" in self.scalars.values()

    @property
    def needs_guide(self) -> bool:
        """For autoguidance."""
        return self.sample.autoguidance != 1 or self.score.search == "autoguidance"

    @property
    def own_guide_step(self) -> int:
        """The step of its own run that autoguidance reads, or 0."""
        return self.sample.guide_step or 0 if self.needs_guide and not self.sample.guide else 0

    @property
    def recipe(self) -> dict[str, dict[str, Any]]:
        """Every field of each section that has a value."""
        return {name: getattr(self, name).model_dump(exclude_none=True) for name in SECTIONS}

    @property
    def losses(self) -> dict[str, Loss]:
        """The terms that are in force: they have a weight, and their output is there."""
        terms = self.train.losses.items()
        return {n: loss for n, loss in terms if loss.weight and loss.output in self.graph.outputs}

    @property
    def sampled_outputs(self) -> list[str]:
        """The outputs that the recipe's sampler reads."""
        return [PREDICTION, self.sample.internal_output] if self.sample.internal else [PREDICTION]

    def is_user_set(self, section: str, field: str) -> bool:
        """Whether this recipe field is the user's own, and no default of ours."""
        table = self.document.recipe[section]
        return field in table and not table.where(field).shipped

    def unmet_expectations(self) -> list[Problem]:
        problems = []
        for figure, expected in self.document.expect.items():
            actual = getattr(self.graph.cost, figure)
            if abs(actual - expected.value) > expected.within:
                within = f" within {expected.within:,.0f}" if expected.within else ""
                message = (
                    f"`{figure}` is {actual:,}, not the expected {expected.value:,.0f}{within}"
                )
                hint = f"if the change is meant, write `{figure}: {actual}`"
                problems.append(Problem(expected.where("value"), message, hint))
        return problems

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # frozen, so copies of a model can share it
