"""Loading a user's own ops, losses and solvers. Only `--plugin` does this, never a spec."""

import importlib
import importlib.util
import keyword
import sys
from pathlib import Path
from typing import Any

from archspec.spec.diagnostics import InputError

OUR_PACKAGES = ("archspec", "archspec_runtime")


def is_plugin(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] not in OUR_PACKAGES


def load_plugin(path: Path) -> None:
    """Import a file as `import NAME` would from its folder, since generated code imports it so."""
    name = path.stem
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"--plugin {path}: there is no such Python file")
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise InputError(
            f"--plugin {path}: Python cannot import this name\n  hint: as in my_ops.py"
        )
    if (folder := str(path.parent.resolve())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    found = importlib.util.find_spec(name)
    if not (found and found.origin and Path(found.origin).resolve() == path.resolve()):
        raise InputError(f"--plugin {path}: another module is named `{name}`\n  hint: rename it")
    importlib.import_module(name)
