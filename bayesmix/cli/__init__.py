"""The ``bayesmix`` command."""

import atexit
import gc
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer

from bayesmix.cli import commands, options

INTERRUPTED = 128 + signal.SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. BAYESMIX_TRACEBACK=1 lets errors through."""
    os.environ["MPLBACKEND"] = "Agg"
    if arguments is None:
        arguments = sys.argv[1:]
        # In the command's own process, the collector would spend its time on modules, at import and at exit.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    # A polite kill unwinds as Ctrl-C does, which removes unfinished files.
    on_kill = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = _show_warning
            status = _application()(list(arguments) or ["--help"], "bayesmix", standalone_mode=False)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except typer.TyperException as error:
        _tell("Error", f"{error.format_message()} See --help.")
        return error.exit_code
    except Exception as error:
        if os.environ.get("BAYESMIX_TRACEBACK"):
            raise
        _tell("Error", _cause(error))
        return 1
    finally:
        signal.signal(signal.SIGTERM, on_kill)
    if status == INTERRUPTED:
        print("Interrupted.", file=sys.stderr)
    return status or 0


def _application() -> typer.Typer:
    application = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    application.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        command = getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
        application.command()(_reporting_cut_files()(command))
    return application


@contextmanager
def _reporting_cut_files() -> Iterator[None]:
    """Typer takes an EOFError for a user who pressed Ctrl-D, but no command reads from the keyboard."""
    try:
        yield
    except EOFError as error:
        raise ValueError(f"A file is cut short ({error}). Set BAYESMIX_TRACEBACK=1 to see where.") from error


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bayesmix {version('bayesmix')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Clustering that says how sure it is."""


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, ValueError | OSError):
        return options.reworded(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows or columns."
    return f"Unexpected {type(error).__name__}: {error}. Set BAYESMIX_TRACEBACK=1 to see where."


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _tell("Warning", options.reworded(message))


def _tell(kind: str, message: str) -> None:
    print(f"{kind}: {' '.join(message.split())}", file=sys.stderr)
