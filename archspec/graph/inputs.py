"""A model's inputs: the type of each, and where its values come from."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from archspec.graph.ir import Origin
from archspec.graph.params import coerce
from archspec.graph.scope import Scope, Site, each
from archspec.graph.types import EdgeType, Image, Label, Scalar, Text, Time, Vector
from archspec.spec.diagnostics import Fault, unknown
from archspec.spec.expressions import evaluate
from archspec.spec.schema import Input
from archspec.spec.values import Count, Name, Natural, Size

# What may stand beside `type`: for each type, and for each source of a further image.
_KEYS = {
    "scalar": ("from",),
    "vector": ("width", "column", "droppable"),
    "text": ("tokens", "width", "encoder", "column", "droppable"),
    "column": ("from", "size", "channels", "column", "droppable"),
    "smaller": ("from", "factor", "droppable"),
    "masked": ("from", "droppable"),
}
_IMAGE_SOURCES: Any = Literal["column", "smaller", "masked"]


def input_type(
    declared: Input, first: Callable[[], EdgeType] | None, scope: Scope, site: Site
) -> EdgeType:
    """`first` gives the type of the first input, unless this is the first."""
    value = partial(_value, declared, scope, site)
    match declared.type:
        case "image" if first and isinstance(image := first(), Image):
            return _further_image(declared, image, scope, site)
        case "image":
            channels, size = each(lambda: value("channels", Count), lambda: value("size", Size))
            return Image(channels, *size)
        case "label":
            return Label(value("classes", Natural))
        case "vector":
            return Vector(value("width", Count))
        case "text":
            return Text(*each(lambda: value("tokens", Count), lambda: value("width", Count)))
    return Time() if declared.type == "time" else Scalar()


def _further_image(declared: Input, image: Image, scope: Scope, site: Site) -> Image:
    value, sides = partial(_value, declared, scope, site), (image.height, image.width)
    match value("from", _IMAGE_SOURCES, "column"):
        case "masked":
            return Image(image.channels + 1, *sides)
        case "smaller":
            factor = value("factor", Count)
            if image.height % factor or image.width % factor:
                fault = Fault(f"cannot shrink {image} by {factor}", "it must divide both sides")
                raise site.fail(fault, declared.where("factor"))
            return Image(image.channels, image.height // factor, image.width // factor)
    return Image(value("channels", Count, image.channels), *value("size", Size, sides))


def origins(inputs: dict[str, Input], scope: Scope, site: Site) -> dict[str, Origin]:
    """Of the inputs after `z` and `t`, but for the label. The runtime relies on their order."""
    first, kinds = next(iter(inputs.values())), [declared.type for declared in inputs.values()]
    if kinds[:2] != ["image", "time"] or "time" in kinds[2:] or "label" in kinds[3:]:
        message = "a model's inputs are an image, a time and maybe a label, in that order"
        raise site.fail(Fault(message, "any others come after these"), first.where())
    for key in first.table.keys() & {"from", "factor", "column", "droppable"}:
        fault = Fault("the first input is the noisy image", f"remove `{key}`")
        raise site.fail(fault, first.where(key, key=True))
    further = [(name, each) for name, each in list(inputs.items())[2:] if each.type != "label"]
    return {name: _origin(name, declared, scope, site) for name, declared in further}


def _origin(name: str, declared: Input, scope: Scope, site: Site) -> Origin:
    value, is_image = partial(_value, declared, scope, site), declared.type == "image"
    source = value("from", _IMAGE_SOURCES, "column") if is_image else "column"
    keys = _KEYS[source if is_image else declared.type]
    for key in declared.table.keys() - {"type", *keys}:
        raise site.fail(unknown("key", key, keys, f"`{name}`"), declared.where(key, key=True))
    if declared.type == "scalar":
        return Origin(value("from", Name, name))
    return Origin(
        source,
        value("column", str, name) if source == "column" else "",
        value("encoder", str) if declared.type == "text" else "",
        value("droppable", bool, not is_image),
    )


def _value(
    declared: Input, scope: Scope, site: Site, key: str, kind: Any, default: Any = None
) -> Any:
    with site.at(declared.where(key)):
        if (written := declared.table.get(key)) is not None:
            return coerce(key, kind, evaluate(written, scope.value))
        if default is None:
            raise Fault(f"an input of type {declared.type} needs `{key}`", f"add `{key}: ...`")
        return default
