"""The Python source of a model, and the class that it defines."""

import hashlib
import linecache
import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import jinja2

from archspec.codegen.classes import GeneratedClasses
from archspec.codegen.constructor import Constructor
from archspec.codegen.forward import Forward
from archspec.codegen.imports import Imports
from archspec.codegen.names import WIDTH, Names
from archspec.codegen.ties import tie_lines
from archspec.graph.spec import Spec


@dataclass(frozen=True)
class Source:
    text: str
    class_name: str


@lru_cache(maxsize=16)
def generate(spec: Spec, taken: frozenset[str] = frozenset()) -> Source:
    """The source leaves the names in `taken` to whatever else will be in its file."""
    names = Names(taken)
    imports = Imports(names)
    imports.use("archspec.nn.check_inputs")
    imports.use("archspec.nn.select")
    classes = GeneratedClasses(spec.graph, spec.document.modules, names, imports)
    ties = tie_lines(spec.graph, imports)  # first, so that no local hides what they import
    views = []
    for cls in classes:
        constructor = Constructor(cls, classes, imports)
        forward = Forward(cls, classes, imports)
        views.append(
            {
                "name": cls.name,
                "constructor_head": _head("__init__", constructor.signature(), "None"),
                "constructor": constructor.body() + (ties if cls.is_model else []),
                "forward_head": _head("forward", *forward.signature()),
                "forward": forward.body(),
            }
        )
    text = _template().render(cost=spec.graph.cost, imports=imports.paragraphs(), classes=views)
    return Source(text, cls.name)


@cache
def define(source: Source) -> Any:
    """Run `source`, which imports torch, and give its model's class.

    Equal sources give one class, so that torch.compile can reuse its work.
    """
    module = ModuleType(f"archspec_{hashlib.sha256(source.text.encode()).hexdigest()[:12]}")
    filename = f"<generated {source.class_name} {module.__name__}>"
    # With no modification time, linecache keeps these lines for tracebacks.
    linecache.cache[filename] = len(source.text), None, source.text.splitlines(True), filename
    sys.modules[module.__name__] = module
    exec(compile(source.text, filename, "exec"), module.__dict__)
    return getattr(module, source.class_name)


def _head(name: str, parameters: list[str], returns: str) -> str:
    joined = ", ".join(["self", *parameters])
    line = f"def {name}({joined}) -> {returns}:"
    if len(line) + 4 <= WIDTH:
        return line
    if len(joined) + 8 > WIDTH:
        joined = ",\n    ".join(["self", *parameters]) + ","
    return f"def {name}(\n    {joined}\n) -> {returns}:"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("archspec.codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["thousands"] = "{:,}".format
    return environment.get_template("model.py.jinja")
