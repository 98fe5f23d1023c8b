"""The `erm` program: finds the command, and turns every ending into an exit code."""

import atexit
import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import ermcli
from ermcli.cli import fallback
from ermcli.cli.command import DEBUG, HELP_SETTINGS, Command, note_debug, write_help
from ermcli.cli.terminal import complain, show
from ermcli.errors import DataError, ErmError, UsageError, suggestion

# Each is a function of that name in the module of that name in `ermcli.cli.commands`.
COMMANDS = (
    "fit",
    "predict",
    "evaluate",
    "explain",
    "export",
    "show",
    "path",
    "cv",
    "compare",
    "curve",
    "losses",
    "completion",
)

INTERRUPTED = 128 + signal.SIGINT
CLOSED_PIPE = 141


def find_command(name: str) -> Command:
    return getattr(import_module(f"ermcli.cli.commands.{name}"), name)


class Program(TyperGroup):
    """Builds only the command in hand."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS:
            return find_command(cmd_name).in_typer()
        if ctx.resilient_parsing:
            return None
        raise UsageError(f"There is no command {cmd_name!r}. {suggestion(cmd_name, COMMANDS)}")

    def format_help(self, ctx: Any, formatter: Any) -> None:
        sections = {
            "Commands": [(name, find_command(name).help.partition("\n")[0]) for name in COMMANDS],
            "Options": [("--version", "Show the version."), DEBUG.record, ("-h, --help", "Show this help.")],
        }
        write_help(formatter, "erm [OPTIONS] COMMAND [ARGS]...", self.help or "", sections)


app = typer.Typer(cls=Program, add_completion=False, rich_markup_mode=None, context_settings=HELP_SETTINGS)


@app.callback(invoke_without_command=True)
def erm(
    context: typer.Context,
    version: Annotated[bool | None, typer.Option("--version")] = None,
    debug: Annotated[bool | None, typer.Option("--debug")] = None,
) -> None:
    """Fit linear models: any loss, any penalty, proven optimal.

    Examples:
      erm fit churn.csv --loss hinge --reg l2 -o model.json
      erm predict model.json new.csv --keep id
      erm evaluate model.json test.csv
      erm fit --help
    """
    note_debug(context, debug)
    if version:
        show(f"erm {ermcli.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        show(context.get_help())


def run(arguments: Sequence[str]) -> int:
    """Run one command line in this process and give its exit code."""
    state: dict[str, Any] = {}
    try:
        program = typer.main.get_command(app)
        with suppress(typer.Exit), program.make_context("erm", [*arguments], obj=state) as context:
            program.invoke(context)
        sys.stdout.flush()
    except BrokenPipeError:
        return CLOSED_PIPE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if state.get("debug"):
            traceback.print_exc()
        explained = _explained(error)
        complain(str(explained))
        return explained.exit_code
    return 0


def _explained(error: Exception) -> ErmError:
    match error:
        case ErmError():
            return error
        case typer.TyperException():
            context = getattr(error, "ctx", None)
            hint = f" See `{context.command_path} --help`." if context else ""
            return UsageError(error.format_message().rstrip(".") + "." + hint)
        case MemoryError():
            return DataError("The machine ran out of memory. Give a lower --memory, or use fewer columns.")
        case OSError(strerror=str()):
            return DataError(f"{error.filename or 'Input or output failed'}: {error.strerror}.")
    return ErmError(
        f"This is a bug in erm ({type(error).__name__}: {error}). Run again with --debug, and report it."
    )


def main() -> NoReturn:
    # Passes over the rows use the cores themselves, and idle BLAS threads spin while the imports run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    def terminate(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    # The imports make a great many objects that are never garbage.
    gc.set_threshold(500_000)
    # These unwind as Ctrl-C does, so that temporary files go. One that is ignored, as by nohup, stays so.
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, terminate)
    # An overflow on the way is no news to a user: the certificate judges the result.
    warnings.simplefilter("ignore", RuntimeWarning)
    _prepare_streams()
    try:
        code = _complete() if "_ERM_COMPLETE" in os.environ else run(sys.argv[1:])
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else 1
    _leave(code)


def _complete() -> int:
    from typer.completion import completion_init

    completion_init()
    return typer.main.get_command(app).main(prog_name="erm")


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
    errors = fallback.register()
    # With PYTHONUNBUFFERED, Python's own stream silently drops what a short write leaves over.
    sys.stdout = open(1, "w", encoding=sys.stdout.encoding, errors=errors, closefd=False)  # noqa: SIM115
    sys.stderr.reconfigure(errors=errors)  # type: ignore[union-attr]


def _leave(code: int) -> NoReturn:
    """Clean up, but do not unload modules, which is slow, or wait for threads that a signal stranded."""
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)
