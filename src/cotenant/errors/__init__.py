"""The errors that Cotenant raises on purpose. Each message names the cause and the fix."""

import difflib
import sys
from collections.abc import Collection

from cotenant.errors.hiding import hidden_values, hide_in_error, hide_in_logs
from cotenant.errors.known.advice import with_advice

hide_in_logs("cotenant")


class CotenantError(Exception):
    """The base of every error that Cotenant raises on purpose. It never shows a secret.

    Where it quotes a library's error that `cotenant doctor` knows, it gives the same cause and fix.
    """

    def __init__(self, *arguments: object) -> None:
        super().__init__(*hidden_values(arguments))
        hide_in_error(sys.exc_info()[1])

    def __str__(self) -> str:
        return with_advice(super().__str__())


class UsageError(CotenantError, ValueError):
    """An option has a value that cannot be right."""


class InputError(CotenantError, ValueError):
    """An array does not fit the model that it was given to."""


class ModelError(CotenantError):
    """A model cannot be read, built or run."""


class DeviceError(CotenantError):
    """The GPU is missing, out of memory or in a failed state."""


class SourceError(CotenantError):
    """A video, image or data file cannot be read."""


class OutputError(CotenantError):
    """A result cannot be written."""


class MissingExtraError(CotenantError, ImportError):
    """An optional dependency is not installed."""


def unknown(kind: str, value: object, known: Collection[str]) -> str:
    """Say that `value` is not a known `kind`, and what the user may have meant."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(str(value).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(known)}." if known else " There is none to choose from."
    return f"Unknown {kind} {value!r}.{hint}{'' if nearest and len(known) > 12 else choices}"


def check_fraction(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise UsageError(f"The {name} must be from 0 to 1, not {value}.")


def check_count(name: str, value: int) -> None:
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{name} must be a whole number from 1 up, not {value!r}.")


def check_keywords(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        check_choice("option", name, known)


def check_choice(kind: str, value: object, known: Collection[str]) -> None:
    if value not in known:
        raise UsageError(unknown(kind, value, known))
