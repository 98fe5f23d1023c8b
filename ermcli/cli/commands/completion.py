import click

from ermcli.cli import terminal
from ermcli.cli.command import OptionGroup, command

SHELL = OptionGroup("", lambda: [click.Argument(["shell"], type=click.Choice(["bash", "zsh", "fish"]))])


@command(SHELL)
def completion(shell: str) -> None:
    """Print the script that completes commands and options.

    Examples:
      erm completion bash >> ~/.bashrc
      erm completion fish > ~/.config/fish/completions/erm.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    program = click.get_current_context().find_root().command
    terminal.write(completer(program, {}, "erm", "_ERM_COMPLETE").source())
