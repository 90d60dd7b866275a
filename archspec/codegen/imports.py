"""The import lines of a generated file."""

import sys
from collections import defaultdict

from archspec.codegen.names import WIDTH, Names, identifier


class Imports:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._modules: set[str] = set()
        self._members: dict[str, dict[str, str]] = defaultdict(dict)
        self._members["torch"] = {"Tensor": "Tensor", "nn": "nn"}
        self._members["collections.abc"] = {"Sequence": "Sequence"}

    def use(self, dotted: str) -> str:
        """Import `torch`, `torch.nn.functional as F` or `archspec.nn.glu`; give its local name."""
        module, _, member = dotted.rpartition(".")
        if not module or " as " in member:
            self._modules.add(dotted)
            self._names.taken.add(dotted.split()[-1])
            return dotted.split()[-1]
        if module == "torch.nn":
            return f"nn.{identifier(member)}"
        if member not in self._members[module]:
            self._members[module][member] = self._names.fresh(member)
        return self._members[module][member]

    def paragraphs(self) -> list[list[str]]:
        """Those of Python, of torch, then the others, in the order that isort gives them."""
        lines = [(module, f"import {module}") for module in sorted(self._modules)]
        for module, members in sorted(self._members.items()):
            order = sorted(members, key=lambda m: (not m.isupper(), m[0].islower(), m.lower()))
            items = [m if members[m] == m else f"{m} as {members[m]}" for m in order]
            line = f"from {module} import {', '.join(items)}"
            if len(line) > WIDTH:
                line = f"from {module} import (\n" + "".join(f"    {m},\n" for m in items) + ")"
            lines.append((module, line))
        groups: list[list[str]] = [[], [], []]
        for module, line in lines:
            package = module.split(".")[0].split()[0]
            groups[0 if package in sys.stdlib_module_names else 1 + (package != "torch")].append(
                line
            )
        return [group for group in groups if group]
