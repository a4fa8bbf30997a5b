"""How far each output may be from the reference's."""

import dataclasses
import fnmatch
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real

from cotenant.errors import UsageError, unknown

# One number for every output, or numbers by the outputs' names or by patterns such as "present*".
Limit = float | Mapping[str, float] | None

EVERY_OUTPUT = "*"


@dataclass(frozen=True)
class Limits:
    """Those of one output. All that are set must hold."""

    tolerance: float | None = None
    atol: float | None = None
    rtol: float | None = None
    min_cosine: float | None = None
    min_top1: float | None = None

    def __str__(self) -> str:
        named = dataclasses.asdict(self).items()
        return ", ".join(f"{name} {value:g}" for name, value in named if value is not None)


KINDS = tuple(field.name for field in dataclasses.fields(Limits))


class Gate:
    """The limits that the user gave, by their kinds."""

    def __init__(self, **given: Limit) -> None:
        self._given = {
            kind: limit if isinstance(limit, Mapping) else {EVERY_OUTPUT: limit}
            for kind, limit in given.items()
            if limit is not None
        }
        for kind, by_pattern in self._given.items():
            for value in by_pattern.values():
                _check(kind, value)

    @property
    def has_limits(self) -> bool:
        return any(self._given.values())

    @property
    def tolerance(self) -> float | None:
        """The one for every output, which the tensors inside the model are held to as well."""
        return self._given.get("tolerance", {}).get(EVERY_OUTPUT)

    def limits(self, outputs: Collection[str]) -> dict[str, Limits]:
        """An output's own name counts first, then the last pattern that fits, and then `*`."""
        found: dict[str, dict[str, float]] = {name: {} for name in outputs}
        for kind, by_pattern in self._given.items():
            for pattern in sorted(by_pattern, key=lambda p: (p in outputs, p != EVERY_OUTPUT)):
                fitting = [name for name in outputs if fnmatch.fnmatchcase(name, pattern)]
                names = [pattern] if pattern in outputs else fitting
                if not names:
                    raise UsageError(unknown("output", pattern, list(outputs)))
                for name in names:
                    found[name][kind] = float(by_pattern[pattern])
        return {name: Limits(**limits) for name, limits in found.items()}


def _check(kind: str, value: float) -> None:
    is_share = kind.startswith("min_")
    is_number = isinstance(value, Real) and math.isfinite(value)
    if not is_number or value < 0 or (is_share and value > 1):
        wanted = "from 0 to 1, like 0.99" if is_share else "of 0 or more, like 0.01"
        raise UsageError(f"The {kind} is {value!r}. Give a number {wanted}.")
