"""A profile as text, with the answer first."""

from collections.abc import Iterable, Sequence
from typing import Any

from cotenant.tables import printable, shortened, table
from cotenant.tools.profile import content
from cotenant.tools.profile.layers import at_any_depth, slowest_first
from cotenant.tools.profile.results import Profile

_KEY = (
    "A query is one call of the model. Its latency is copy in + compute + copy out, and enqueue is "
    "the host's\ntime to queue it. p99 is the time within which 99% of the queries ended."
)


def report_text(
    profiles: Sequence[Profile], failures: Sequence[str], *, all_layers: bool = False
) -> str:
    paragraphs = [_table(content.comparison(profiles))] if len(profiles) > 1 else []
    paragraphs += [f"Not run: {printable(each)}" for each in failures]
    for each in profiles:
        paragraphs += _paragraphs(each, all_layers)
    return "\n\n".join([*paragraphs, _KEY])


def _paragraphs(profile: Profile, all_layers: bool) -> list[str]:
    answer = [content.heading(profile), content.speed(profile), profile.limit]
    notes = [f"Note: {note}" for note in content.notes(profile)]
    found = [_lines([*answer, *_labelled(content.tensors(profile)), *notes])]
    if remarks := content.remarks(profile):
        found.append(_lines(remarks))
    if breakdown := profile.breakdown:
        caption = _lines([breakdown.verdict, f"Method: {breakdown.method}"])
        found.append(f"{_table(content.parts(breakdown))}\n{caption}")
    if profile.layers:
        found.append(_layers(profile, all_layers))
    found.append(_table(content.phases(profile)))
    return [*found, _lines(_labelled(content.conditions(profile)))]


def _layers(profile: Profile, all_layers: bool) -> str:
    layers = list(at_any_depth(profile.layers)) if all_layers else slowest_first(profile.layers)
    shown = layers if all_layers else layers[: content.SLOWEST_LAYERS]
    which = "All" if len(shown) == len(layers) else f"The slowest {len(shown)} of"
    return (
        f"{which} {len(layers)} layers, from a separate pass of {profile.layer_iterations} "
        f"iterations:\n{_table(content.layers(shown, profile))}"
    )


def _table(found: content.Table) -> str:
    def plain(value: Any) -> Any:
        if not isinstance(value, content.Named):
            return shortened(value) if isinstance(value, str) else value
        count = f" ({len(value.nodes)} nodes)" if len(value.nodes) > 1 else ""
        return shortened(value.name) + count

    return table(found.header, (list(map(plain, row)) for row in found.rows))


def _labelled(facts: dict[str, str]) -> list[str]:
    return [f"{name}: {value}" for name, value in facts.items()]


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
