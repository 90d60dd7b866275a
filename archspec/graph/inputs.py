"""A model's inputs: the type of each, and where its values come from."""

from typing import Any, Literal

from archspec.graph.ir import Origin
from archspec.graph.params import coerce
from archspec.graph.scope import Scope, Site, each
from archspec.graph.types import EdgeType, Image, Label, Scalar, Text, Time, Vector
from archspec.spec.diagnostics import Fault, unknown
from archspec.spec.expressions import evaluate
from archspec.spec.schema import Input
from archspec.spec.values import Count, Name, Natural, Size

_KEYS = {
    "image": ("size", "channels", "from", "column", "droppable"),
    "time": (),
    "label": ("classes",),
    "scalar": ("from",),
    "vector": ("width", "column", "droppable"),
    "text": ("tokens", "width", "encoder", "column", "droppable"),
}
_IMAGE_SOURCES: Any = Literal["column", "smaller", "masked"]


def input_type(declared: Input, scope: Scope, site: Site) -> EdgeType:
    def value(key: str, kind: Any) -> Any:
        return _value(declared, key, kind, scope, site)

    match declared.type:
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


def origins(
    inputs: dict[str, Input], types: dict[str, EdgeType], scope: Scope, site: Site
) -> dict[str, Origin]:
    """Of the inputs after `z` and `t`, but for the label. The runtime relies on their order."""
    first, kinds = next(iter(inputs.values())), [type(kind) for kind in types.values()]
    if kinds[:2] != [Image, Time] or Time in kinds[2:] or Label in kinds[3:]:
        message = "a model's inputs are an image, a time and maybe a label, in that order"
        raise site.fail(Fault(message, "any others come after these"), first.where())
    for key in first.table.keys() & {"from", "column", "droppable"}:
        fault = Fault("the first input is the noisy image", f"remove `{key}`")
        raise site.fail(fault, first.where(key, key=True))
    image = next(iter(types.values()))
    assert isinstance(image, Image)
    return {
        name: _origin(name, declared, types[name], image, scope, site)
        for name, declared in list(inputs.items())[2:]
        if declared.type != "label"
    }


def _origin(
    name: str, declared: Input, kind: EdgeType, image: Image, scope: Scope, site: Site
) -> Origin:
    def value(key: str, kind: Any, default: Any = None) -> Any:
        return _value(declared, key, kind, scope, site, default)

    for key in declared.table.keys() - {"type", *_KEYS[declared.type]}:
        fault = unknown("key", key, _KEYS[declared.type], f"an input of type {declared.type}")
        raise site.fail(fault, declared.where(key, key=True))
    if isinstance(kind, Scalar):
        return Origin(value("from", Name, name))
    source = value("from", _IMAGE_SOURCES, "column")
    with site.at(declared.where("from")):
        if isinstance(kind, Image) and source != "column":
            _check_derived(source, kind, image)
        if source != "column" and declared.column is not None:
            raise Fault("an image comes from a column or from the clean image", "remove one")
    return Origin(
        source,
        value("column", str, name) if source == "column" else "",
        value("encoder", str) if isinstance(kind, Text) else "",
        value("droppable", bool, not isinstance(kind, Image)),
    )


def _check_derived(source: str, kind: Image, image: Image) -> None:
    if source == "masked" and kind != Image(image.channels + 1, image.height, image.width):
        hint = f"it has the same size and {image.channels + 1} channels: the last is its mask"
        raise Fault(f"{kind} is no masked copy of {image}", hint)
    divides = image.height % kind.height == image.width % kind.width == 0
    if source == "smaller" and not (divides and kind.channels == image.channels):
        hint = "it has the same channels, and sides that divide the image's"
        raise Fault(f"{kind} is no smaller copy of {image}", hint)


def _value(
    declared: Input, key: str, kind: Any, scope: Scope, site: Site, default: Any = None
) -> Any:
    with site.at(declared.where(key)):
        if (written := declared.table.get(key)) is not None:
            return coerce(key, kind, evaluate(written, scope.value))
        if default is None:
            raise Fault(f"an input of type {declared.type} needs `{key}`", f"add `{key}: ...`")
        return default
