from typing import Literal

from ermcli.cli import terminal
from ermcli.cli.command import Option, OptionGroup, command

SHELL = OptionGroup(
    "", lambda: [Option("shell", [], metavar="{bash|zsh|fish}", type=Literal["bash", "zsh", "fish"])]
)


@command(SHELL)
def completion(shell: str) -> None:
    """Print the script that completes commands and options.

    Examples:
      erm completion bash >> ~/.bashrc
      erm completion fish > ~/.config/fish/completions/erm.fish
    """
    from typer.completion import get_completion_script

    terminal.write(get_completion_script(prog_name="erm", complete_var="_ERM_COMPLETE", shell=shell) + "\n")
