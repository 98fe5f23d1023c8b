"""A command is a function, its docstring, and the groups of options that it takes."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import click

from ermcli.cli.terminal import showing_progress


@dataclass(frozen=True)
class OptionGroup:
    """A section of the help, declared once for every command that takes it."""

    title: str
    # Called only for the command in hand, since some options come from the registry and so need NumPy.
    declare: Callable[[], list[click.Parameter]]
    # The function's argument that gathers the options given, as a dict. With None each is its own argument.
    into: str | None = None


def option(*names: str, **settings: Any) -> click.Option:
    """An option that is None unless given, so that defaults live in the library alone."""
    return click.Option(names, default=None, **settings)


def flag(*names: str, help: str, value: bool = True) -> click.Option:
    return option(*names, is_flag=True, flag_value=value, help=help)


def _remember_debug(context: click.Context, _: click.Parameter, debug: bool) -> None:
    if debug:
        context.ensure_object(dict)["debug"] = True
        warnings.simplefilter("default", RuntimeWarning)


DEBUG = option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show a traceback with any error.",
)
GENERAL = OptionGroup("General", lambda: [flag("-q", "--quiet", help="Show no progress."), DEBUG])


class Command(click.Command):
    def __init__(self, function: Callable[..., None], groups: Sequence[OptionGroup]) -> None:
        super().__init__(function.__name__, help=inspect.getdoc(function))
        self.function = function
        self.groups = [*groups, GENERAL]

    @cached_property
    def declared(self) -> list[tuple[OptionGroup, list[click.Parameter]]]:
        return [(group, group.declare()) for group in self.groups]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params = [parameter for _, parameters in self.declared for parameter in parameters]
        return super().get_params(ctx)

    def sections(self, context: click.Context) -> dict[str, list[tuple[str, str]]]:
        """Each option's flags and help, under its group's title."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for group, parameters in self.declared:
            options = (parameter for parameter in parameters if isinstance(parameter, click.Option))
            for record in filter(None, (option.get_help_record(context) for option in options)):
                sections.setdefault(group.title, []).append(record)
        sections[GENERAL.title].append(("-h, --help", "Show this help."))
        return sections

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_as_typed(formatter, self.help)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, records in self.sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=26)

    def invoke(self, ctx: click.Context) -> None:
        arguments: dict[str, Any] = {}
        for group, parameters in self.declared:
            values = {each.name: ctx.params[each.name] for each in parameters if each.name in ctx.params}
            if group.into is None:
                arguments |= values
            else:
                given = {name: value for name, value in values.items() if value not in (None, ())}
                arguments.setdefault(group.into, {}).update(given)
        with showing_progress(quiet=arguments.pop("quiet")):
            self.function(**arguments)


def write_as_typed(formatter: click.HelpFormatter, text: str | None) -> None:
    """Examples must keep their lines to be pasted."""
    formatter.write(f"\n{inspect.cleandoc(text or '')}\n")


def command(*groups: OptionGroup) -> Callable[[Callable[..., None]], Command]:
    return lambda function: Command(function, groups)
