"""What a spec is checked against for each process. The runtime computes them."""

from dataclasses import dataclass

from archspec.spec.diagnostics import unknown

# The scalars that every process can give a model.
SCALARS = ("noise_level", "span", "guidance", "guidance_start", "guidance_end")


@dataclass(frozen=True)
class ProcessRules:
    needs: tuple[str, ...] = ()  # the scalars that the model must take
    gives: tuple[str, ...] = ()  # beside SCALARS
    solvers: tuple[str, ...] = ()  # all, if empty
    differentiates: bool = False  # whether it takes the model's derivative in forward mode
    takes_floor: bool = True  # whether a shipped `sample.floor` suits its steps
    reads: tuple[str, ...] = ()  # of the recipe fields that only some processes read


# The runtime's `process` decorator adds to these.
PROCESS_RULES = {
    "flow": ProcessRules(reads=("train.predict", "train.floor")),
    "mean_flow": ProcessRules(
        needs=("span",),
        solvers=("euler",),
        differentiates=True,
        reads=("train.predict", "train.floor", "train.instant_share", "train.uniform_share"),
    ),
    "edm": ProcessRules(takes_floor=False, reads=("train.weighting", "sample.sigmas")),
}
SHIPPED_PROCESSES = frozenset(PROCESS_RULES)


def known_process(name: str) -> str:
    if name not in PROCESS_RULES:
        raise unknown("process", name, PROCESS_RULES, plugin=True)
    return name
