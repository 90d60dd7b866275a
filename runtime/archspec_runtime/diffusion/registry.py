"""From a spec to its process. Exported files hold the result, and not this module."""

from dataclasses import asdict

from pydantic.alias_generators import to_snake

from archspec import InputError, Label, Spec
from archspec.spec.processes import PROCESS_RULES, SHIPPED_PROCESSES, ProcessRules
from archspec_runtime.diffusion.conditions import LABEL, InputSpec, Signature
from archspec_runtime.diffusion.edm import Edm
from archspec_runtime.diffusion.flow import Flow
from archspec_runtime.diffusion.mean_flow import MeanFlow

PROCESSES: dict[str, type[Flow]] = {"flow": Flow, "mean_flow": MeanFlow, "edm": Edm}


def process(cls: type[Flow]) -> type[Flow]:
    """Offer a subclass of `Flow` as a recipe's `train.process`: `MyFlow` becomes `my_flow`."""
    if (name := to_snake(cls.__name__)) in SHIPPED_PROCESSES:
        raise InputError(f"there already is a process `{name}`\n  hint: rename yours")
    base = next(n for kind in cls.__mro__[1:] for n, known in PROCESSES.items() if known is kind)
    own = {key: value for key, value in vars(cls).items() if key in ("needs", "gives", "solvers")}
    PROCESSES[name], PROCESS_RULES[name] = cls, ProcessRules(**asdict(PROCESS_RULES[base]) | own)
    return cls


def process_of(spec: Spec) -> Flow:
    return PROCESSES[spec.train.process](spec.train, signature_of(spec))


def signature_of(spec: Spec) -> Signature:
    input_specs = []
    for name, kind in list(spec.graph.inputs.items())[2:]:
        if isinstance(kind, Label):
            drops = bool(kind.classes)
            input_specs.append(
                InputSpec(LABEL, "label", (), "column", droppable=drops, null=kind.classes)
            )
        else:
            origin = asdict(spec.graph.origins[name])
            input_specs.append(InputSpec(name, type(kind).__name__.lower(), kind.shape, **origin))
    trained = dict.fromkeys(loss.output for loss in spec.losses.values())
    return Signature(spec.image.shape, tuple(input_specs), tuple(trained))
