"""Pieces of HTML. All text is escaped here."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from html import escape

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from partita.report.verdicts import Verdict

_BADGES = {"good": "Good", "warning": "Warning", "unknown": "Unknown"}


def element(tag: str, text: object, css_class: str = "") -> str:
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{tag}{attribute}>{escape(str(text))}</{tag}>"


def section(heading: str, layout: str, parts: Sequence[str]) -> str:
    body = f'{element("h2", heading)}\n<div class="{layout}">\n{"".join(parts)}</div>'
    return f"<section>{body}</section>\n" if parts else ""


def card(verdict: Verdict) -> str:
    badge = element("span", _BADGES[verdict.status], "badge")
    text = element("h3", verdict.headline) + element("p", verdict.detail)
    top = f"<header>{element('span', verdict.topic)}{badge}</header>"
    return f'<article class="{verdict.status}">{top}{text}</article>\n'


def picture(
    title: str, note: str, draw: Callable[[Axes], object], size: tuple[float, float] = (4.8, 3.7)
) -> str:
    figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(file, format="png", dpi=170, facecolor="white")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return _figure(title, note, f'<img alt="{escape(title)}" src="{source}">')


def table(title: str, note: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(element("th", cell) for cell in head)]
    lines += ["".join(element("td", cell) for cell in row) for row in rows]
    return _figure(title, note, f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>")


def _figure(title: str, note: str, body: str) -> str:
    caption = f"<figcaption>{element('b', title)} {escape(note)}</figcaption>"
    return f'<figure>{caption}<div class="body">{body}</div></figure>\n'
