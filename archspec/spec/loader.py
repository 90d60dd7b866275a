"""Finding spec files, and following `extends` and `imports`."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from archspec.spec.diagnostics import Fault, InputError, Place, Problem, SpecError, unknown
from archspec.spec.document import Document
from archspec.spec.schema import FORMAT, ModuleDecl, SpecFile
from archspec.spec.source import MAX_BYTES, Table, read_yaml
from archspec.spec.unused import misspellings, partial_groups, unused_nodes
from archspec.spec.values import validate

SUFFIXES = (".yaml", ".yml")
LOCAL = Path("specs")
MAX_CHAIN = 50  # of files that extend or import each other

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the specs inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"


def specs_in(folder: Path) -> list[Path]:
    return sorted(path for suffix in SUFFIXES for path in folder.glob(f"[!.]*{suffix}"))


def default_specs() -> list[Path]:
    """`./specs/*.yaml`, or the shipped specs where there is no such folder."""
    return specs_in(LOCAL if LOCAL.is_dir() else SHIPPED)


def read_spec(spec: str | os.PathLike[str]) -> Document:
    """By its path, by its name in `./specs` or among the shipped ones, or from a run or a model."""
    name, folders = os.fspath(spec), [Path(), LOCAL, SHIPPED]
    if not (path := find_file(name, folders) or find_file(f"{name}/spec.yaml", folders[:1])):
        beside = [str(path) for path in specs_in(Path(name).parent)]
        raise _not_found(name, beside + _names(folders[1:])).as_input_error()
    if path.suffix == ".safetensors":
        return read_stored(_spec_in_model_file(path), f"{path} (its spec)")
    return _load(path, (), {})


def library_with(module: str) -> str | None:
    """The shipped file that only holds modules, and has this one."""
    files = {f"lib/{path.stem}": _read(path, top=False) for path in specs_in(SHIPPED / "lib")}
    return next((n for n, file in files.items() if module in file.modules and not file.nodes), None)


def _spec_in_model_file(path: Path) -> str:
    """From safetensors' header, which is its length and then JSON."""
    with path.open("rb") as stream:
        header = stream.read(min(int.from_bytes(stream.read(8), "little"), 100 * MAX_BYTES))
    try:
        return str(json.loads(json.loads(header)["__metadata__"]["archspec"])["spec"])
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(f"{path} is not an archspec model: it holds no spec") from None


def read_stored(text: str, source: str) -> Document:
    """Load the spec inside a run or a model file. It stands alone, and opens no other file."""
    file = _parse(text.encode(), Place(source, 1, 1))
    if file.extends or file.imports:
        raise SpecError([Problem(file.where(), "a stored spec cannot extend or import a file")])
    return Document.empty(file.where()).extended(file, "model")


def find_file(name: str, folders: list[Path]) -> Path | None:
    candidates = (folder / (name + end) for folder in folders for end in ("", *SUFFIXES))
    return next(filter(os.path.isfile, candidates), None)


def _not_found(name: str, known: list[str]) -> Fault:
    fault = unknown("spec", name, known)
    if os.path.isdir(name):  # noqa: PTH112  (which takes any text)
        return Fault(f"{name} is a folder, and not a run", "name a spec in it")
    if name.endswith(SUFFIXES):
        is_near = fault.hint.startswith("did you mean")
        return Fault(f"there is no file {name}", fault.hint if is_near else "check the path")
    return fault


def _names(folders: list[Path]) -> list[str]:
    return [
        path.relative_to(folder).with_suffix("").as_posix()
        for folder in folders
        for path in specs_in(folder) + specs_in(folder / "lib")
    ]


def _load(path: Path, chain: tuple[Path, ...], loaded: dict[Path, Document]) -> Document:
    document = Document.empty(Place(str(path)))
    for file, source, imported in _lineage(path, chain, set(), loaded):
        # Importing a library again must not undo what an extended spec changed in it.
        kept = {
            k: m
            for k, m in document.modules.items()
            if k in imported and imported[k].where().library
        }
        base = replace(document, modules=document.modules | imported | kept)
        document = base.extended(file, source.stem, file.where().shipped)
        is_users = file.where().source not in document.non_user_sources
        may_misspell = file.extends and not file.where().library
        problems = list(misspellings(file, base, document)) if may_misspell else []
        if problems := problems + (list(partial_groups(file, base)) if is_users else []):
            raise SpecError(problems)
    # A stored spec holds the inherited nodes that its model does without.
    is_own = not chain and not file.is_stored
    return (
        replace(document, unused_declarations=tuple(unused_nodes(file, document)))
        if is_own
        else document
    )


def _lineage(
    path: Path, chain: tuple[Path, ...], seen: set[Path], loaded: dict[Path, Document]
) -> Iterator[tuple[SpecFile, Path, dict[str, ModuleDecl]]]:
    """Each file that `path` extends, once and oldest first, then itself; each with its imports."""
    file, chain = _read(path, top=not chain), (*chain, path)
    seen.add(path.resolve())
    for name in file.extends:
        if (parent := _follow(name, file.where("extends"), chain)).resolve() not in seen:
            yield from _lineage(parent, chain, seen, loaded)
    yield file, path, _imported(file, chain, loaded)


def _imported(
    file: SpecFile, chain: tuple[Path, ...], loaded: dict[Path, Document]
) -> dict[str, ModuleDecl]:
    """`loaded` keeps each file's document, since many may import one."""
    imported: dict[str, ModuleDecl] = {}
    for name in file.imports:
        path = _follow(name, file.where("imports"), chain)
        if (real := path.resolve()) not in loaded:
            loaded[real] = _load(path, chain, loaded)
        for key, module in loaded[real].modules.items():
            first = imported.setdefault(key, module)
            if first.where() == module.where() or key in file.modules:
                continue
            if first.where().library == module.where().library:
                message = f"module `{key}` is defined at both {first.where()} and {module.where()}"
                raise SpecError([Problem(file.where("imports"), message, "rename one of them")])
            imported[key] = module if first.where().library else first  # the user's own wins
    return imported


def _follow(name: str, place: Place, chain: tuple[Path, ...]) -> Path:
    folders = [chain[-1].parent, SHIPPED]
    path = find_file(name, folders)
    if path is None:
        raise SpecError([_not_found(name, _names(folders)).at(place)])
    if any(map(path.samefile, chain)):
        cycle = " -> ".join(step.name for step in (*chain, path))
        hint = "move what they share into a file that extends neither, or rename this file"
        raise SpecError([Problem(place, f"these files form a cycle: {cycle}", hint)])
    if len(chain) == MAX_CHAIN:
        raise SpecError([Problem(place, f"files may build on each other {MAX_CHAIN} deep at most")])
    return path


def _read(path: Path, top: bool) -> SpecFile:
    shipped = path.resolve().is_relative_to(SHIPPED)
    library = shipped and not top
    source = path.resolve().relative_to(SHIPPED) if library else os.path.normpath(path)
    with path.open("rb") as stream:
        return _parse(stream.read(MAX_BYTES + 1), Place(str(source), 1, 1, library, shipped))


@lru_cache(maxsize=256)
def _parse(content: bytes, origin: Place) -> SpecFile:
    table = read_yaml(content, origin)
    if not isinstance(table, Table):
        hint = "the shortest is one line, such as `extends: pixelu_tiny`"
        raise SpecError([Problem(origin, "a spec is a mapping of `key: value` entries", hint)])
    if "rows" in table or "grid" in table:
        raise SpecError(
            [Problem(origin, "this is a study, not a spec", "try `archspec study plan`")]
        )
    if isinstance(version := table.get("format"), int) and version > FORMAT:
        message = f"this spec has format {version}, and this release reads up to {FORMAT}"
        raise SpecError([Problem(table.where("format"), message, "upgrade archspec")])
    return validate(SpecFile, table)
