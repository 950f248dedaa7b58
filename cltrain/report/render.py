"""From sections to a page."""

from collections.abc import Sequence

from markupsafe import Markup

from cltrain.report.charts import chart, histogram
from cltrain.report.page import macros
from cltrain.report.samples import LookUp, examples
from cltrain.tasks import sections as s


def render(
    title: str,
    subtitle: str,
    top: Sequence[str],
    sections: Sequence[s.Section],
    look_up: LookUp | None = None,
) -> str:
    """`top` stands above the sections. Examples need `look_up`."""
    drawn = [(section, [_drawn(part, look_up) for part in section.parts]) for section in sections]
    return macros().page(title, subtitle, top, drawn)


def _drawn(part: s.Part, look_up: LookUp | None) -> str:
    match part:
        case str():
            return part if isinstance(part, Markup) else macros().note(part)
        case s.Table():
            return macros().table(part.header, part.rows, part.folded)
        case s.ConfusionMatrix():
            return macros().matrix([*part.classes], part.counts.tolist(), part.as_shares)
        case s.Plot():
            return chart(part)
        case s.Histogram():
            return histogram(part)
        case s.Examples() if look_up:
            return examples(part.items, look_up)
    raise TypeError(f"expected a part from cltrain.tasks.sections, found {type(part).__name__}.")
