"""How far ahead the scores of a model hold, if its target drifts over time."""

from collections.abc import Iterator

from cltrain.data.features import Date
from cltrain.data.schema import Schema
from cltrain.experiment.data_section import DataSection


def drift_caveats(data: DataSection, schema: Schema) -> Iterator[str]:
    """A config says that the target drifts by giving the date of its split a `trend` other than none."""
    share = data.holdout.share
    for name in (name for name in data.holdout.time or () if name in getattr(data.source, "columns", ())):
        if isinstance(date := schema.features.get(name), Date) and date.scale and date.extremes:
            days = (date.extremes[1] - date.extremes[0]) / 86_400 * share / (1 - share)
            yield f"The target drifts with '{name}'" + (
                f", so these scores hold for about {days:,.0f} days after the last row."
                if "month" in date.cycles
                else ", and the rows show less than a year of it. Do not rely on these scores for later rows."
            )
