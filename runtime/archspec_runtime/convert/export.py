"""Models that leave the tool: a model file, a Python file, or a folder for diffusers."""

import ast
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import jinja2
from safetensors.torch import save_file

from archspec import InputError
from archspec.codegen.source import generate
from archspec.files import atomic, write_text
from archspec.graph.canonical import digest
from archspec.outputs import is_folder_name, refuse_existing
from archspec.spec.processes import PROCESS_RULES
from archspec.spec.recipe import GUIDE_FIELDS, Role, Sample, Train, fields_with
from archspec_runtime.convert.inline import Inlined
from archspec_runtime.data.encoder import TextEncoder
from archspec_runtime.diffusion.conditions import (
    InputSpec,
    Signature,
    broadcast_conditions,
    parse_conditions,
)
from archspec_runtime.diffusion.guidance import GuidedDenoiser
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.store.checksums import checksum
from archspec_runtime.store.model_file import save_model, spec_of

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("archspec_runtime.convert"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
# What the templates import and define, which no class of the model may be called.
_OURS = ["Path", "SimpleNamespace", "Denoiser", "ModelMixin", "ConfigMixin", "SHAPE", "CLASSES"]
_OURS += ["PROCESS", "SIGNATURE"]
_NOT_EXPORTED = {"precision", *GUIDE_FIELDS}


def export_model(model: Any, out: Path, force: bool = False) -> list[Path]:
    """The suffix of `out` chooses the form. Gives what was written."""
    suffix = out.suffix.lower()
    if spec_of(model).sample.autoguidance != 1:
        message = "an export holds one model, and autoguidance needs two"
        raise InputError(f"{message}\n  hint: add --set sample.autoguidance=1")
    if is_folder_name(out, (".safetensors", ".py")):
        refuse_existing(out, force, is_folder=True)
        _write_diffusers(model, out)
        return [out]
    paths = [out, out.with_suffix(".weights.safetensors")] if suffix == ".py" else [out]
    for path in paths:
        refuse_existing(path, force)
    if suffix == ".py":
        write_text(out, _source(model, "standalone.py.jinja"))
    save_model(model, paths[-1])
    return paths


def _write_diffusers(model: Any, out: Path) -> None:
    """diffusers imports all folders' code into one package, so a file is named by its text."""
    weights = {f"net.{key}": tensor for key, tensor in model.state_dict().items()}
    sources = {
        "pipeline": _TEMPLATES.get_template("pipeline.py.jinja").render(),
        "modeling": _source(model, "denoiser.py.jinja"),
    }
    pipeline, modeling = (f"{name}_{digest(text)[:12]}" for name, text in sources.items())
    index = {"_class_name": [pipeline, "ArchspecPipeline"], "denoiser": [modeling, "Denoiser"]}
    with atomic(out) as folder:
        write_text(folder / "model_index.json", json.dumps(index, indent=2))
        write_text(folder / f"{pipeline}.py", sources["pipeline"])
        file = folder / "denoiser" / "diffusion_pytorch_model.safetensors"
        config = {"_class_name": "Denoiser", "checksums": {file.name: checksum(weights)}}
        write_text(folder / "denoiser" / "config.json", json.dumps(config))
        write_text(folder / "denoiser" / f"{modeling}.py", sources["modeling"])
        save_file(weights, file, {"format": "pt"})
        file.chmod((folder / "model_index.json").stat().st_mode)


def _source(model: Any, template: str) -> str:
    """The generated model, after copies of the layers and the sampler that it runs on."""
    spec = spec_of(model)
    recipe = spec.sample
    imported = [(m, a.name) for m, a in _imports(generate(spec).text)]
    usable = PROCESS_RULES[spec.train.process].solvers or ("euler", "heun", "adams", "dpmpp_2m")
    solvers = {name: SOLVERS[name] for name in (*usable, recipe.solver)}
    process = process_of(spec)
    has_text = any(input_spec.kind == "text" for input_spec in process.signature.input_specs)
    copied: list[Any] = [type(process), *solvers.values(), GuidedDenoiser, checksum]
    copied += [InputSpec, broadcast_conditions, parse_conditions, *[TextEncoder] * has_text]
    modules = [module for module, _ in imported] + [each.__module__ for each in copied]
    packages = {module.partition(".")[0] for module in modules} | {"archspec", "archspec_runtime"}
    inlined = Inlined(frozenset(packages))
    for module, name in imported:
        inlined.add(import_module(module).__name__, name)
    for each in copied:  # without the decorators that register them
        inlined.add(each.__module__, each.__name__, decorated=False)
    hidden = {*inlined.definitions, *_OURS} - {name for _, name in imported}
    source = generate(spec, taken=frozenset(hidden))
    body = ast.parse(source.text).body
    first_class = next(node for node in body if isinstance(node, ast.ClassDef))
    kept = [
        ast.unparse(n)
        for n in body
        if isinstance(n, ast.Import | ast.ImportFrom) and _is_library(n)
    ]
    return _TEMPLATES.get_template(template).render(
        imports=sorted(
            {*inlined.imports, *kept} - {"from torch import Tensor", "from torch import nn"}
        ),
        definitions=inlined.definitions.values(),
        aliases=[alias for _, alias in _imports(source.text) if alias.asname],
        model="\n".join(source.text.splitlines()[first_class.lineno - 1 :]),
        class_name=source.class_name,
        solvers=solvers,
        sample=ascii(recipe.model_dump(exclude=fields_with(Sample, Role.NONE) | _NOT_EXPORTED)),
        train=ascii(spec.train.model_dump(exclude=fields_with(Train, *Role) | {"losses"})),
        process=type(process).__name__,
        signature=ascii(process.signature),
        has_text=has_text,
        example=_example_arguments(process.signature, spec.classes),
        least_cfg=int(spec.learns_guidance),
        inputs=", ".join(spec.graph.inputs),
        shape=spec.image.shape,
        classes=spec.classes,
        class_names=ascii(tuple(getattr(model, "class_names", ()))),
    )


def _example_arguments(signature: Signature, classes: int) -> str:
    """For the call of `sample` that an exported file shows."""
    given = [
        f'"{each.name}": ' + ('["a flower"]' if each.kind == "text" else each.name)
        for each in signature.others
    ]
    arguments = ["labels=[0]"] * bool(classes) + [f"inputs={{{', '.join(given)}}}"] * bool(given)
    return ", ".join(arguments) or "labels=[0]"  # the null label


def _imports(text: str) -> list[tuple[str, ast.alias]]:
    """What generated code takes from our layers and from plugins."""
    nodes = [
        n for n in ast.parse(text).body if isinstance(n, ast.ImportFrom) and not _is_library(n)
    ]
    return [(str(node.module), alias) for node in nodes for alias in node.names]


def _is_library(node: ast.Import | ast.ImportFrom) -> bool:
    package = getattr(node, "module", "torch").partition(".")[0]
    return package == "torch" or package in sys.stdlib_module_names
