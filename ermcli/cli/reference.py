"""The command reference as Markdown, made from the commands themselves: `make docs`."""

import textwrap

from ermcli.cli.main import COMMANDS, find_command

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
    commands = [find_command(name) for name in COMMANDS]
    sections = [section for command in commands for section in command.sections().items()]
    shared = {title: records for title, records in sections if sections.count((title, records)) > 1}
    pieces = [OPENING]
    for command in commands:
        about, _, examples = command.help.partition("Examples:\n")
        pieces += [f"## erm {command.name}\n", f"    {command.usage}\n", about.strip() + "\n"]
        pieces.append(f"```sh\n{textwrap.dedent(examples)}\n```\n")
        own, links = [], []
        for title, records in command.sections().items():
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
