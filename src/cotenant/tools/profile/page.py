"""A profile as one HTML page, which needs no other file. The answer comes first."""

from collections.abc import Sequence
from html import escape
from importlib import resources
from string import Template

from cotenant.tools.profile import content, plots
from cotenant.tools.profile.layers import at_any_depth, slowest_first
from cotenant.tools.profile.markup import definitions, folded, table, tag
from cotenant.tools.profile.results import Profile

_RUN = "run-"  # with a number, the id of a run's section


def render(profiles: Sequence[Profile], failures: Sequence[str]) -> str:
    links, parts = [], [tag("p", f"Not run: {each}", 'class="note"') for each in failures]
    if len(profiles) > 1:
        links.append(tag("a", "Comparison", 'href="#comparison"'))
        parts.append(_comparison(profiles))
    for number, profile in enumerate(profiles, 1):
        name = f"Run {number}" if len(profiles) > 1 else "Result"
        about = f'href="#{_RUN}{number}" title="{escape(content.heading(profile))}"'
        links.append(tag("a", name, about))
        parts.append(_section(profile, number, f"{name}. " if len(profiles) > 1 else ""))
    links.append(tag("a", "Terms", 'href="#terms"'))
    parts.append(f'<section id="terms"><h2>Terms</h2>{definitions(content.TERMS)}</section>')
    title = ", ".join(dict.fromkeys(each.name for each in profiles))
    template = Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(title=escape(title), links=" ".join(links), body="\n".join(parts))


def _comparison(profiles: Sequence[Profile]) -> str:
    fastest = min(profiles, key=lambda each: each.milliseconds["latency"].median)
    answer = f"The fastest is {content.heading(fastest)}. {content.speed(fastest)}"
    found = content.comparison(profiles)
    for number, row in enumerate(found.rows, 1):
        row[0] = f"{number}. {row[0]}"
    parts = [
        tag("h2", "Comparison"),
        tag("p", answer, 'class="limit"'),
        table(found, "comparison", linked_to=_RUN),
    ]
    return f'<section id="comparison">{"".join(parts)}</section>'


def _section(profile: Profile, number: int, prefix: str) -> str:
    drawings = (
        f'<div class="plots">{plots.distribution(profile)}{plots.timeline(profile.times)}</div>'
    )
    parts = [
        tag("h2", prefix + content.heading(profile)),
        _figures(profile),
        tag("p", profile.limit, 'class="limit"'),
        definitions(content.tensors(profile)),
        *(tag("p", note, 'class="note"') for note in content.notes(profile)),
        *(tag("p", remark) for remark in content.remarks(profile)),
        *_parts(profile),
        *_layers(profile),
        folded("Each phase, and how the times vary", _phases(profile) + drawings),
        folded("How it was run", definitions(content.conditions(profile))),
    ]
    return f'<section id="{_RUN}{number}">{"".join(parts)}</section>'


def _figures(profile: Profile) -> str:
    latency = profile.milliseconds["latency"]
    figures = {
        "median latency": f"{latency.median:.3f} ms",
        "p99 latency": f"{latency.p99:.3f} ms",
        "queries a second": f"{profile.queries_per_second:,.1f}",
    }
    items = (f"<li>{tag('b', value)} {escape(name)}</li>" for name, value in figures.items())
    return f'<ul class="figures">{"".join(items)}</ul>'


def _phases(profile: Profile) -> str:
    header, rows = content.phases(profile)
    named = [[content.Named(f"{name}, in ms", ()), *times] for name, *times in rows]
    return table(content.Table(["Phase", *header[1:]], named), "phases")


def _parts(profile: Profile) -> list[str]:
    if not (breakdown := profile.breakdown):
        return []
    return [
        tag("h3", "Time by part"),
        table(content.parts(breakdown), "parts"),
        tag("p", f"{breakdown.verdict} Method: {breakdown.method}", 'class="caption"'),
    ]


def _layers(profile: Profile) -> list[str]:
    if not profile.layers:
        return []
    slowest = slowest_first(profile.layers)[: content.SLOWEST_LAYERS]
    header, rows = content.layers(at_any_depth(profile.layers), profile)
    in_order = content.Table([*header, "order"], [[*row, n] for n, row in enumerate(rows, 1)])
    caption = (
        f"They were timed in a separate pass of {profile.layer_iterations} iterations. Their "
        "times include the profiler's own cost, so they can add up to more than the latency."
    )
    search = '<input type="search" placeholder="Find a layer or a node" aria-label="Find a layer">'
    return [
        tag("h3", "The slowest layers"),
        table(content.layers(slowest, profile), "slowest"),
        tag("p", caption, 'class="caption"'),
        folded(f"All layers ({len(rows)})", search + table(in_order, "layers")),
    ]
