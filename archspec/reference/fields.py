"""A class's fields with the docstrings below them. pydantic could read those too, but at import."""

import ast
import inspect
import textwrap
from itertools import pairwise
from typing import Any

from pydantic import BaseModel


def documented_schema(cls: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """Each field's JSON Schema, with its docstring as the description."""
    docs = {}
    for base in reversed(cls.__mro__[: cls.__mro__.index(BaseModel)]):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for pair in pairwise(getattr(definition, "body", [])):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str() as doc)):
                    docs[name] = " ".join(doc.split())
    fields = cls.model_json_schema().get("properties", {})
    return {
        name: {key: value for key, value in field.items() if key != "title"}
        | ({"description": docs[name]} if name in docs else {})
        for name, field in fields.items()
    }
