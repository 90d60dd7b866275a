"""YAML to plain data and back. Mappings remember where each entry was written."""

import io
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from archspec.spec.diagnostics import Place, Problem, SpecError

MAX_BYTES = 1_000_000
MAX_VALUES = MAX_BYTES // 2  # so only aliases can pass it, and no long parse comes first
MAX_DEPTH = 50

# Keys whose text is taken as written, even with a `$` in it or if it looks like a number.
PATHS = {"data", "val_data", "init", "weights_file", "reference"}
PATHS |= {"inception_weights", "dinov2_weights", "guide"}
THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")  # stays text, which a whole number then refuses

_QUOTE_HINT = 'inside { } and [ ], quote a value that holds a comma or a bracket: "min($a, $b[0])"'


class Table(dict[str, Any]):
    """A mapping with the places of its keys and values."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.key_places: dict[str, Place] = {}
        self.value_places: dict[str, Place] = {}

    @classmethod
    def of(cls, place: Place, entries: dict[str, Any]) -> Table:
        """A table whose entries, at any depth, were all written at `place`."""
        table = cls(place)
        for key, value in entries.items():
            plain = type(value) is dict
            table.put(key, cls.of(place, value) if plain else value, place, place)
        return table

    def put(self, key: str, value: Any, key_place: Place, value_place: Place) -> None:
        self[key], self.key_places[key], self.value_places[key] = value, key_place, value_place

    def copy_from(self, other: Table, key: str) -> None:
        self.put(key, other[key], other.key_places[key], other.value_places[key])

    def only(self, *keys: str) -> Table:
        table = Table(self.place)
        for key in keys:
            if key in self:
                table.copy_from(self, key)
        return table

    def where(self, *path: str | int, key: bool = False) -> Place:
        """The place of the value (or key) at `path`, or of the nearest thing that holds it."""
        place, value = self.place, self
        for step in path:
            if isinstance(value, Table) and step in value:
                place = (value.key_places if key else value.value_places)[str(step)]
            elif not (isinstance(value, list) and isinstance(step, int)):
                break
            value = value[step]  # type: ignore[index]
        return place


def read_yaml(text: str | bytes, origin: Place) -> Any:
    """Parse one YAML document. Places get lines and columns if `origin` has a line."""
    reader = _Reader(origin)
    if len(text) > MAX_BYTES:
        raise SpecError([Problem(origin, f"a spec may have {MAX_BYTES:,} bytes at most")])
    try:
        root = _composed(text)
    except MaxDepthExceededError as error:
        raise reader.too_large(error.problem_mark) from None
    except MarkedYAMLError as error:
        raise SpecError([reader.syntax_problem(error, text)]) from None
    except ReaderError as error:
        message = f"not a text file: {error.reason} at offset {error.position}"
        raise SpecError([Problem(origin, message, "save it as UTF-8")]) from None
    if root is None:
        return None
    reader.measure(root, 0)
    value = reader.value(root)
    if reader.problems:
        raise SpecError(reader.problems)
    return value


@lru_cache(maxsize=64)  # a run's spec is in each of its checkpoints, and parsing is slow
def _composed(text: str | bytes) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    return yaml.compose(text)


def write_yaml(data: dict[str, Any]) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 4096
    yaml.dump(data, stream)
    return stream.getvalue()


class _Reader:
    def __init__(self, origin: Place) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.origin = origin
        self.problems: list[Problem] = []
        self.sizes: dict[int, tuple[int, int]] = {}

    def place(self, mark: Any) -> Place:
        if not self.origin.line or mark is None:
            return self.origin
        return replace(self.origin, line=mark.line + 1, column=mark.column + 1)

    def report(self, node: Node, message: str, hint: str = "") -> None:
        self.problems.append(Problem(self.place(node.start_mark), message, hint))

    def syntax_problem(self, error: MarkedYAMLError, text: str | bytes) -> Problem:
        hint = ""
        if "'\\t'" in str(error.problem):
            hint = "YAML is indented and aligned with spaces, not tabs"
        elif "\xa0".encode() in (text.encode(errors="replace") if isinstance(text, str) else text):
            hint = "it holds no-break spaces, as text from a web page may: type plain ones"
        elif "mapping values are not allowed" in str(error.problem):
            hint = "check this line's indentation; text that holds a colon needs quotes"
        elif "flow" in str(error.context):
            hint = f"close each bracket; {_QUOTE_HINT}"
        message = ", ".join(filter(None, [error.context, error.problem]))
        return Problem(self.place(error.problem_mark), f"not valid YAML: {message}", hint)

    def too_large(self, mark: Any) -> SpecError:
        message = f"a spec may hold {MAX_VALUES:,} values, nested {MAX_DEPTH} deep, at most"
        return SpecError(
            [Problem(self.place(mark), message, "an alias counts as what it stands for")]
        )

    def measure(self, node: Node, depth: int) -> tuple[int, int]:
        """The values in `node` and how deep they nest, found without expanding any alias."""
        if isinstance(node, ScalarNode):
            return 1 + len(node.value) // 100, 1  # a long text weighs as several
        if id(node) not in self.sizes and depth < MAX_DEPTH:
            items = (
                [item for _, item in node.value] if isinstance(node, MappingNode) else node.value
            )
            counts, depths = zip((1, 0), *(self.measure(x, depth + 1) for x in items), strict=True)
            self.sizes[id(node)] = sum(counts), 1 + max(depths)
        count, height = self.sizes.get(id(node), (0, 1))
        if count > MAX_VALUES or depth + height > MAX_DEPTH:
            raise self.too_large(node.start_mark)
        return count, height

    def value(self, node: Node) -> Any:
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python/" in str(node.tag):
            self.report(node, f"the tag `{node.tag}` means nothing in a spec", "remove it")
        if isinstance(node, MappingNode):
            return self.table(node)
        if isinstance(node, SequenceNode):
            return [self.value(item) for item in node.value]
        if not str(node.tag).endswith((":int", ":float", ":bool", ":null")):
            # JSON escapes an emoji as two halves, and a half alone cannot be printed.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if THOUSANDS.fullmatch(node.value):
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except ValueError, LookupError:
            return node.value

    def table(self, node: MappingNode) -> Table:
        table = Table(self.place(node.start_mark))
        merged: list[Any] = []
        for key, item in node.value:
            value = self.value(item)
            if not isinstance(key, ScalarNode):
                self.report(key, "a key must be a word", _QUOTE_HINT)
            elif key.value.startswith("\xa0"):
                self.report(key, "this line is indented with no-break spaces", "type plain ones")
            elif key.value == "<<":
                merged += value if isinstance(value, list) else [value]
            elif key.value in table:
                first = table.key_places[key.value]
                self.report(key, f"duplicate key `{key.value}`", f"keep this or the one at {first}")
            elif item.value == "" and value is None:
                flow_hint = f"an empty mapping is {{}}; decimals take a point; {_QUOTE_HINT}"
                hint = flow_hint if node.flow_style else "give it one, or remove the line"
                hint = "put a space after the colon" if ":" in key.value else hint
                self.report(key, f"`{key.value}` has no value", hint)
            else:
                is_text = key.value.rpartition(".")[2] in (*PATHS, "name")
                if is_text and type(value) in (int, float) and str(value) != item.value:
                    value = item.value  # such as 007 or 2024.10
                if (
                    is_text
                    and isinstance(value, str)
                    and not re.search("[\ud800-\udc7f\udd00-\udfff]", item.value)
                ):
                    value = item.value  # a path whose bytes are not UTF-8
                table.put(key.value, value, self.place(key.start_mark), self.place(item.start_mark))
        for base in merged:
            if not isinstance(base, Table):
                self.report(node, "`<<` merges mappings only")
                continue
            for name in base:
                if name not in table:
                    table.copy_from(base, name)
        return table
