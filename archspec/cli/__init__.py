"""The `archspec` command. Results go to standard output, progress and errors to standard error."""

import sys

import typer

from archspec.cli import models, specs
from archspec.spec.diagnostics import InputError

app = typer.Typer(
    help="Pixel-diffusion architectures as typed YAML graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    specs.check,
    specs.info,
    specs.compile,
    specs.draw,
    specs.diff,
    specs.schema,
    models.train,
    models.sample,
    models.import_jit,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="archspec")
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}" if error.filename else str(error))
