"""What archive and verify do, as text for them to print."""

import sys
from collections.abc import Iterable

from simstudy.cli.values import Kind, read_value
from simstudy.contract import InputError, nearest
from simstudy.engine.processes import output_to_stderr
from simstudy.sharing.archiving import archive
from simstudy.sharing.verifying import verify
from simstudy.study.grammar import split_words


@output_to_stderr()
def archive_command(folder: str, words: Iterable[str], data: bool, form: str) -> str:
    made = archive(folder, _options(words, ["output"]).get("output"), data=data)
    print(f"Wrote {made.path}", file=sys.stderr)
    return made.write(form)


@output_to_stderr()
def verify_command(folder: str, words: Iterable[str], form: str) -> tuple[str, bool]:
    """The table to print, and whether everything agreed."""
    given = _options(words, ["replications", "workers"])
    found = verify(folder, **{key: read_value(text, Kind.VALUE) for key, text in given.items()})
    if form in ("csv", "json"):  # These formats leave out a table's notes.
        print(*found.verdict(), sep="\n", file=sys.stderr)
    return found.write(form), found.agrees


def _options(words: Iterable[str], known: list[str]) -> dict[str, str]:
    given = split_words(words)
    if unknown := given.keys() - known:
        raise InputError(f"Unknown key '{min(unknown)}'. {nearest(min(unknown), known)}")
    return given
