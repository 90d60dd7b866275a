"""The `archspec` command. Results go to standard output, progress and errors to standard error."""

import atexit
import gc
import os
import shlex
import signal
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Annotated

import typer

from archspec.cli import data, imports, measures, models, specs, studies
from archspec.cli.usage import usage_text
from archspec.launch import yield_busy_cores
from archspec.signals import STOP_SIGNALS, STOPPED, signal_handlers
from archspec.spec.diagnostics import InputError, ReportedElsewhere, error_message

app = typer.Typer(
    help="Pixel-diffusion architectures as typed YAML graphs.\n\nExample: archspec info pixelu_b16",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"archspec {metadata.version('archspec-diffusion')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print it and exit.")
    ] = False,
) -> None:
    pass


command: Callable[..., None]
for command in (
    specs.check,
    specs.info,
    specs.compile,
    specs.draw,
    specs.diff,
    specs.schema,
    models.train,
    models.sample,
    measures.score,
    measures.analyze,
    measures.bench,
    models.export,
    imports.import_jit,
    imports.import_pmf,
    imports.import_minit2i,
    data.data,
    data.pack,
):
    app.command()(command)
study = typer.Typer(
    help="An ablation table as one file.\n\nExample: archspec study plan pixelu_table5",
    no_args_is_help=True,
)
for command in (studies.plan, studies.run, studies.report):
    study.command()(command)
app.add_typer(study, name="study")
gc.freeze()  # all made so far lives to the end, and looking through it is a twentieth of `info`


_EXTRAS = {"tensorboard": "tensorboard", "torchao": "fp8", "wandb": "wandb"}  # by module


def main(arguments: list[str] | None = None) -> None:
    # Whatever these signals end can be taken up again, so a job script should queue it anew.
    stops = set(STOP_SIGNALS) - {signal.SIGINT}
    if arguments is None:  # this is the whole process, and a late signal must not undo its status
        arguments = sys.argv[1:]
        yield_busy_cores()
        for number in stops:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda *_: None)
        atexit.register(lambda: [signal.signal(number, signal.SIG_IGN) for number in stops])
    try:
        with signal_handlers(stops, lambda *_: sys.exit(STOPPED)):
            status = app(arguments, prog_name="archspec", obj=arguments, standalone_mode=False)
            sys.stdout.flush()
    except typer.TyperException as error:
        print(usage_text(error), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except ReportedElsewhere:
        sys.exit(1)
    except (InputError, OSError) as error:
        sys.exit(error_message(error))
    except ModuleNotFoundError as error:
        if error.name not in (*_EXTRAS, "triton"):
            raise
        install = shlex.join([sys.executable, "-m", "pip", "install", error.name])
        extra = f", from the extra `{_EXTRAS[error.name]}`" if error.name in _EXTRAS else ""
        sys.exit(f"this needs {error.name}{extra}: run `{install}`")
    sys.exit(status or 0)
