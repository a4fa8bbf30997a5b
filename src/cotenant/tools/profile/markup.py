"""Small pieces of HTML. Names come from model files, so all text is escaped here."""

from collections.abc import Mapping
from html import escape
from typing import Any

from cotenant.tables import cell
from cotenant.tools.profile.content import Named, Table


def tag(name: str, content: str, attributes: str = "") -> str:
    return f"<{name} {attributes}>{escape(content)}</{name}>"


def definitions(terms: Mapping[str, str]) -> str:
    return (
        f"<dl>{''.join(tag('dt', name) + tag('dd', value) for name, value in terms.items())}</dl>"
    )


def folded(title: str, markup: str) -> str:
    return f"<details>{tag('summary', title)}{markup}</details>"


def table(found: Table, kind: str, *, linked_to: str = "") -> str:
    """With `linked_to`, the first cell of row N leads to the element whose id is that and N."""
    head = "".join(
        f'<th class="{"text" if isinstance(value, str | Named) else ""}">{tag("button", name)}</th>'
        for name, value in zip(found.header, found.rows[0], strict=True)
    )
    lines = []
    for number, row in enumerate(found.rows, 1):
        cells = [_data(name, value) for name, value in zip(found.header, row, strict=True)]
        if linked_to:
            link = tag("a", row[0], f'href="#{linked_to}{number}"')
            cells[0] = f'<td class="name">{link}</td>'
        lines.append(f"<tr>{''.join(cells)}</tr>")
    body = "\n".join(lines)
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _data(heading: str, value: Any) -> str:
    if isinstance(value, Named):
        markup = tag("span", value.name)
        if len(value.nodes) > 1:
            markup += folded(f"{len(value.nodes)} nodes", tag("pre", "\n".join(value.nodes)))
        return f'<td class="name">{markup}</td>'
    label = f'data-label="{escape(heading)}"'  # a phone shows it in place of the table's head
    if isinstance(value, str):
        return tag("td", value, label)
    if heading == "%":
        return tag(
            "td", f"{value:.1f}", f'{label} data-value="{value}" style="--bar: {value:.1f}%"'
        )
    return tag("td", cell(value), f'{label} data-value="{value or 0}"')
