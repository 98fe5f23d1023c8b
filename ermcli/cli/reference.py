"""The command reference as Markdown, made from the commands themselves: `make docs`."""

import textwrap

import click

from ermcli.cli.command import Command
from ermcli.cli.main import COMMANDS, erm

OPENING = """\
# Commands

`make docs` writes this page from the code, and a test checks that it is current.
Output formats and exit codes are in [output.md](output.md).
"""


def _table(records: list[tuple[str, str]]) -> str:
    rows = (
        f"`{flags}`\0{help_text}".replace("|", "\\|").replace("\0", " | ") for flags, help_text in records
    )
    return "| Option | Meaning |\n|---|---|\n" + "".join(f"| {row} |\n" for row in rows)


def reference() -> str:
    program = click.Context(erm, info_name="erm")
    commands = [
        command for name in COMMANDS if isinstance(command := erm.get_command(program, name), Command)
    ]
    sections = [
        (title, records) for command in commands for title, records in command.sections(program).items()
    ]
    shared = {title: records for title, records in sections if sections.count((title, records)) > 1}
    pieces = [OPENING]
    for command in commands:
        context = click.Context(command, parent=program, info_name=command.name)
        about, _, examples = (command.help or "").partition("Examples:\n")
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        pieces += [f"## erm {command.name}\n", f"    {usage}\n", about.strip() + "\n"]
        pieces.append(f"```sh\n{textwrap.dedent(examples)}\n```\n")
        own, links = [], []
        for title, records in command.sections(context).items():
            if shared.get(title) == records:
                links.append(f"[{title}](#{title.lower().replace(' ', '-')})")
            else:
                own += records
        pieces += [_table(own)] if own else []
        pieces.append(f"Shared options: {', '.join(links)}.\n")
    pieces.append("## Shared options\n")
    pieces += [f"### {title}\n\n{_table(records)}" for title, records in shared.items()]
    return "\n".join(pieces)


if __name__ == "__main__":
    print(reference(), end="")
