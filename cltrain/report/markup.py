"""HTML from pieces. Any string that is not `Html` is escaped, so users' text stays text."""

import math
from collections.abc import Collection, Iterable, Sequence
from html import escape
from importlib.resources import files
from typing import TypeAlias

_VOID = ("img", "br", "meta")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
GENERATOR = '<meta name="generator" content="cltrain">'


class Html(str):
    """Finished markup."""


Content: TypeAlias = "str | Iterable[Content] | None"


def join(*parts: Content) -> Html:
    return Html("".join(map(_rendered, parts)))


def _rendered(part: Content) -> str:
    if isinstance(part, str):
        return part if isinstance(part, Html) else escape(part)
    return "" if part is None else join(*part)


def tag(name: str, /, *content: Content, **attributes: object) -> Html:
    """In an attribute's name a last `_` is dropped, and the others become `-`. None leaves it out."""
    written = "".join(
        f' {key.removesuffix("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>" + ("" if name in _VOID else f"{join(*content)}</{name}>"))


def number(value: float | None) -> str:
    """At least four significant digits."""
    if value is None or not math.isfinite(value):
        return "" if value is None else str(value).replace("nan", "NaN")
    size = abs(value)
    if size >= 1e12 or 0 < size < 1e-3:
        return f"{value:.3e}"
    if size < 1:
        return f"{value:.4f}" if size >= 0.1 or size == 0 else f"{value:#.4g}"
    return f"{value:,.{max(0, 3 - int(math.log10(size)))}f}"


def percent(share: float) -> str:
    """Only all is 100%."""
    return f"{min(share, 0.999) if share < 1 else share:.1%}" if math.isfinite(share) else "NaN"


def shortened(text: str, most: int = 60) -> str:
    """Keeps both ends, since long names tend to differ at one of them."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def note(*text: Content) -> Html:
    return tag("p", *text, class_="note")


def notice(text: str) -> Html:
    return tag("p", text, class_="notice")


def meter(share: float) -> Html:
    return join(percent(share), tag("i", class_="meter", style=f"--share:{share:.0%}"))


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], text: Collection[int] = (0,)) -> Html:
    """The columns in `text` are set left; the others hold numbers."""

    def row(name: str, cells: Sequence[Content]) -> Html:
        return tag("tr", (tag(name, x, class_="text" if i in text else None) for i, x in enumerate(cells)))

    body = tag("tbody", (row("td", cells) for cells in rows))
    return scrolling(tag("table", tag("thead", row("th", header)), body))


def scrolling(content: Content) -> Html:
    """What is wider than a phone scrolls by itself, and leaves the page in place."""
    return tag("div", content, class_="scroll", tabindex=0)


def folded(summary: str, *content: Content) -> Html:
    return tag("details", tag("summary", summary), *content)


def grid(*content: Content, kind: str = "charts") -> Html:
    """As many columns as fit. `kind` is a class of style.css."""
    return tag("div", *content, class_=f"grid {kind}")


def section(title: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), *content, id=title.lower().replace(" ", "-"))


def page(title: str, subtitle: Content, *content: Content) -> Html:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Html(GENERATOR),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"{title} · cltrain"),
        tag("style", Html(files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    body = tag("body", tag("header", tag("h1", title), note(subtitle)), tag("main", *content))
    return Html(f"<!doctype html>{tag('html', head, body, lang='en')}\n")
