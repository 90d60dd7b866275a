"""The kinds of value that a spec holds, and pydantic's complaints about them in our words."""

import keyword
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from archspec.spec.diagnostics import Fault, SpecError, distinct, shown, unknown
from archspec.spec.source import THOUSANDS, Table

MAX_NUMBER = 2**63 - 1

# A node's name becomes an attribute of an nn.Module, and a word of the language's references.
RESERVED_NAMES = frozenset(
    """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters register_backward_hook register_buffer register_forward_hook
    register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule share_memory state_dict to to_empty train training type xpu
    zero_grad smart_apply after blocks class_names self spec
    """.split()  # noqa: SIM905
)


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", text):
        raise ValueError("a name is a letter, then up to 63 letters, digits or _, all ASCII")
    if keyword.iskeyword(text) or text in RESERVED_NAMES:
        raise ValueError("Python, torch or the spec language reserves this name; choose another")
    return text


def unquoted(value: Any) -> Any:
    """A number, true or false in quotes, as it would be without them."""
    if type(value) is not str:
        return value
    if re.fullmatch(r"[-+]?\d{1,30}", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", value):
        return float(value)
    return {"true": True, "false": False}.get(value, value)


def comma_hint(value: Any) -> str:
    has_comma = isinstance(value, str) and re.match(r"-?\d+, ?\d", value)
    return "a comma is ambiguous in a number: write 0.5, 1000 or [5, 2]" if has_comma else ""


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if hint := comma_hint(value):
        raise ValueError(hint)
    return value


def _whole(value: Any) -> Any:
    """Forgive the rounding in products such as 10 * (1 - 0.7)."""
    if isinstance(value, str) and THOUSANDS.fullmatch(value):
        raise ValueError("a point is ambiguous in a whole number: write 10 or 10000")
    if isinstance(value, float) and math.isfinite(value) and abs(value - round(value)) < 1e-9:
        return round(value)
    return _number(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _pair(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d+x\d+", value):
        return value.split("x")
    return value if isinstance(value, list | tuple) else [value, value]


T = TypeVar("T")
Name = Annotated[str, AfterValidator(_name)]
Int = Annotated[int, Field(ge=-MAX_NUMBER, le=MAX_NUMBER), BeforeValidator(_whole)]
Natural = Annotated[Int, Field(ge=0)]
Count = Annotated[Int, Field(ge=1)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Proportion = Annotated[Real, Field(ge=0, le=1)]
TimmName = Annotated[str, Field(pattern=r"^[\w.]+$")]  # with no prefix that names another source
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_listed)]  # one value stands for a list of one
Size = Annotated[tuple[Count, Count], BeforeValidator(_pair)]  # a side, or [height, width]


class StrictModel(BaseModel):
    """Frozen data that takes no key it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def register[M: BaseModel](cls: type[M], registry: dict[str, type[M]]) -> str:
    """Enter a class under its name in a spec, `rms_norm` for RmsNorm, and give that name."""
    name = "_".join(re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z][a-z0-9]*", cls.__name__)).lower()
    if registry.setdefault(name, cls).__module__ != cls.__module__:
        raise TypeError(f"`{name}` is already defined in {registry[name].__module__}")
    registry[name] = cls
    return name


def validate[M: BaseModel](model: type[M], table: Table) -> M:
    """`table` as a `model`, or a SpecError with each complaint at its place."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = []
        for detail in error.errors():
            path = detail["loc"]
            if detail["type"] == "extra_forbidden":
                fault = unknown("key", path[-1], _keys_at(model, table, path[:-1]))
            else:
                fault = fault_from_pydantic(detail)
            on_key = detail["type"] == "extra_forbidden" or path[-1:] == ("[key]",)
            problems.append(fault.at(table.where(*path, key=on_key)))
        raise SpecError(distinct(problems)) from None


def fault_from_pydantic(detail: Mapping[str, Any], field: str = "") -> Fault:
    """One of pydantic's error details, about `field` or else the last name on its path."""
    names = [step for step in detail["loc"] if isinstance(step, str) and step.isidentifier()]
    field = field or (names[-1] if names else "")
    value, kind = detail["input"], detail["type"]
    if isinstance(fault := detail.get("ctx", {}).get("error"), Fault):
        return fault
    reason = detail["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")
    if detail["loc"][-1:] == ("[key]",):
        return Fault(f"`{value}` cannot be a name", reason)
    if kind == "string_pattern_mismatch":
        reason = "it may hold only letters, digits, _ and ."
    if kind == "missing" and isinstance(value, dict):
        return Fault(f"`{field}` is missing", f"add `{field}: ...`", field)
    if kind == "value_error" and isinstance(value, dict):
        return Fault(reason, field=field)
    if kind == "int_from_float":
        message = f"`{field}` comes to {value:g}, which is not a whole number"
        return Fault(message, "choose sizes that divide evenly, or round down with //", field)
    if kind in ("model_type", "dict_type"):
        reason = "it must be a mapping of `key: value` entries"
    elif kind in ("tuple_type", "list_type"):
        reason = "it must be a list"
    elif kind == "missing":
        reason = "the list is too short"
    elif kind == "too_long":
        reason = "the list is too long; decimals take a point"
    elif kind == "literal_error":
        reason = reason.replace("True", "true").replace("False", "false").replace("'", "")
    elif isinstance(value, str) and re.fullmatch(r"\(?\d+(,? \d+)+\)?", value):
        reason = "a list is written as [1, 2, 1], and a number without spaces"
    elif isinstance(value, str) and "parsing" in kind:
        reason = reason.split(", unable")[0] + "; to read a parameter, write $name"
    return Fault(f"`{field}` cannot be {shown(value)}", reason, field)


def _keys_at(model: type[BaseModel], data: Any, path: tuple[str | int, ...]) -> list[str]:
    """The keys that the model found by following `path` takes."""
    for step in path:
        data = data.get(step) if isinstance(data, dict) else None
        if field := model.model_fields.get(str(step)):
            model = _model_in(field.annotation) or model
    if "kind" in model.model_fields and isinstance(data, dict):  # a subclass, chosen by name
        kinds = {getattr(cls, "name", ""): cls for cls in model.__subclasses__()}
        model = kinds.get(data.get("kind", ""), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
