"""The drawings on a profile's page, as SVG."""

from collections.abc import Sequence

import numpy as np

from cotenant.tools.profile.markup import tag
from cotenant.tools.profile.results import Profile
from cotenant.tools.profile.times import PHASES, Times

_BINS = 60
_TIMELINE_QUERIES = 12
_WIDTH, _HEIGHT, _LEFT, _RIGHT = 420, 160, 64, 24  # of a plot, and its margins


class _Plot:
    """A drawing with milliseconds along its foot."""

    def __init__(self, caption: str, low_ms: float, high_ms: float) -> None:
        self._caption, self._low, self._span = caption, low_ms, max(high_ms - low_ms, 1e-6)
        self._shapes = [f'<path class="axis" d="M{_LEFT} {_HEIGHT}H{_WIDTH - _RIGHT}"/>']
        for ms in np.linspace(low_ms, high_ms, 5):
            self.label(f"{ms:.4g}", self.x(ms), _HEIGHT + 16, "middle")

    def x(self, ms: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (ms - self._low) / self._span

    def label(self, content: str, x: float, y: float, anchor: str) -> None:
        self._shapes.append(tag("text", content, f'x="{x:.1f}" y="{y}" text-anchor="{anchor}"'))

    def bar(self, ms: Sequence[float], top: float, height: float, kind: str, tip: str) -> None:
        left, right = map(self.x, ms)
        self._shapes.append(
            f'<rect class="{kind}" x="{left:.1f}" width="{max(right - left - 0.5, 0.5):.1f}" '
            f'y="{top:.1f}" height="{height:.1f}">{tag("title", tip)}</rect>'
        )

    def __str__(self) -> str:
        drawing = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT + 22}">{"".join(self._shapes)}</svg>'
        return f"<figure>{tag('figcaption', self._caption)}{drawing}</figure>"


def distribution(profile: Profile) -> str:
    latency = profile.milliseconds["latency"]
    counts, edges = np.histogram(profile.times.of("latency").clip(max=latency.p99), _BINS)
    plot = _Plot("Queries by latency, in ms; the last bar holds all from p99", edges[0], edges[-1])
    tallest = _HEIGHT - 20
    plot.label(str(counts.max()), _LEFT - 8, _HEIGHT - tallest + 8, "end")
    for count, start, end in zip(counts, edges, edges[1:], strict=False):
        if count:
            height = max(tallest * count / counts.max(), 1)
            tip = f"{count} from {start:.4g} to {end:.4g} ms"
            plot.bar((start, end), _HEIGHT - height, height, "even", tip)
    plot.bar((latency.median, latency.median), 16, _HEIGHT - 16, "marker", "median")
    plot.label("median", plot.x(latency.median), 12, "middle")
    return str(plot)


def timeline(times: Times) -> str:
    spans = times.spans_ms[len(times) // 2 :][:_TIMELINE_QUERIES]
    spans = spans - spans.min()
    plot = _Plot(f"Timeline of {len(spans)} queries from mid-run, in ms", 0, spans.max())
    for row, phase in enumerate(PHASES):
        top = 12 + 36 * row
        plot.label(phase.replace("_", " "), _LEFT - 8, top + 17, "end")
        for query, (start, end) in enumerate(spans[:, row]):
            if end > start:
                tip = f"query {query + 1}: {end - start:.4g} ms"
                plot.bar((start, end), top, 26, "odd" if query % 2 else "even", tip)
    return str(plot)
