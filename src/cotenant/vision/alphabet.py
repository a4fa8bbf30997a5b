"""The characters of a text reader: where they come from, and which class stands for each."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from cotenant.errors import UsageError
from cotenant.text_files import read_text
from cotenant.vision.labels import evaluated

Blank = Literal["auto", "first", "last"]
AlphabetOption = Sequence[str] | str | os.PathLike[str]

_METADATA_KEYS = ("character", "characters", "alphabet", "charset")
_MAX_BYTES = 4 << 20
# How a file spells the blank. A heading stands in the same place, and is no character either.
_NAMED_BLANK = re.compile(r"|\W*(ctc)?_?(blank|blk|b(?=>)|pad|char(acter)?s?|alphabet)\W*", re.I)
_RANGE = re.compile(r"[0-9]-[0-9]|[a-z]-[a-z]|[A-Z]-[A-Z]")


def stated_alphabet(
    given: AlphabetOption | None, metadata: Mapping[str, Any], model_name: str
) -> list[str]:
    """The user's, or else the model's own. It may or may not list the blank."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        return _entries(read_text(path, kind="an alphabet", most_bytes=_MAX_BYTES), str(path))
    if given is not None:
        return list(given)
    for key in filter(metadata.get, _METADATA_KEYS):
        return _entries(str(metadata[key]), f"the metadata of {model_name}")
    raise UsageError(
        f"{model_name} does not hold its alphabet. Give the file that it was trained with, one "
        "character a line, with --text-alphabet FILE; in Python, Text(alphabet=...)."
    )


def can_name(entries: Sequence[str], class_count: int) -> bool:
    """The classes that an alphabet may leave out are the blank and a space."""
    return bool(entries) and 0 <= class_count - len(entries) <= 2


def characters_by_class(
    entries: Sequence[str], class_count: int, blank: Blank, *, may_lack_space: bool = False
) -> list[str]:
    """What each class spells, which for the blank is nothing."""
    is_first, listed = blank == "first", entries[0 if blank == "first" else -1]
    # A sign such as "-" or "_" stands for the blank only if there is no other class for that.
    is_sign = len(entries) == class_count and not listed.isalnum()
    if is_sign or _NAMED_BLANK.fullmatch(listed):
        entries = entries[1:] if is_first else entries[:-1]
    is_one_short = len(entries) == class_count - 2
    if is_one_short and is_first and may_lack_space:
        entries = [*entries, " "]
    if len(entries) != class_count - 1:
        raise UsageError(
            f"The model has {class_count} classes, of which the {blank} is the blank, but the "
            f"alphabet has {len(entries)} characters besides. It needs {class_count - 1}."
            + " If the last character is a space, add it on a line of its own."
            * is_one_short
        )
    return ["", *entries] if is_first else [*entries, ""]


def allowed_classes(by_class: Sequence[str], characters: str) -> list[int]:
    """The classes of the blank and of `characters`, in which "A-Z" and the like are ranges."""

    def spelled_out(found: re.Match[str]) -> str:
        first, last = sorted((ord(found[0][0]), ord(found[0][2])))
        return "".join(map(chr, range(first, last + 1)))

    known = set(by_class)
    # A range may span letters that a reader lacks, as those for plates lack I and O.
    lacking = set(_RANGE.sub("", characters)) - known
    lacking |= {m[0] for m in _RANGE.finditer(characters) if known.isdisjoint(spelled_out(m))}
    if lacking:
        raise UsageError(
            f"The reader's alphabet has no {', '.join(map(repr, sorted(lacking)))}. "
            "Leave that out of the characters, which are written like A-Z0-9."
        )
    wanted = {"", *_RANGE.sub(spelled_out, characters)}
    return [number for number, character in enumerate(by_class) if character in wanted]


def _entries(text: str, origin: str) -> list[str]:
    """One a line, all on one line, or a list as JSON and Python write it.

    A line that holds just one space is that character.
    """
    if text.startswith("[") and isinstance(listed := evaluated(text), list):
        return list(map(str, listed))
    lines = [line if line == " " else line.rstrip(" \t") for line in text.split("\n")]
    while len(lines) > 1 and not lines[-1]:
        lines.pop()
    if len(lines) == 1:
        return list(text.split("\n")[0])  # whose last character may be the space
    entries = [_unquoted(line.strip(" \t") or line[:1]) for line in lines]
    for number, entry in enumerate(entries, 1):
        if not entry and number > 1:  # the first may stand for the blank
            raise UsageError(
                f"Line {number} of {origin} is empty, which would move each later character to "
                "another class. Remove it, or put one space on it if it is the space."
            )
        if len(entry) > 1 and re.search(r"[ \t,;]", entry):
            raise UsageError(
                f"Line {number} of {origin} has more than a character. "
                "An alphabet has one a line, in the order of the classes, and nothing else."
            )
    return entries


def _unquoted(entry: str) -> str:
    """A spreadsheet puts quotes round a comma or a quote."""
    is_quoted = len(entry) > 2 and entry[0] == entry[-1] == '"'
    return entry[1:-1].replace('""', '"') if is_quoted else entry
