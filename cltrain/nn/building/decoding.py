"""Attention for new tokens, over the keys and values that earlier tokens have left in a cache."""

from dataclasses import dataclass, field

from cltrain.engine import Tensor, equal, exp, iota, maximum, where
from cltrain.engine.graph.tensor import placeholder

CACHE = "cache/"
_HIDDEN = -1e30


@dataclass(frozen=True)
class Decoding:
    """For one row of new tokens. They may continue different texts, which share the cache."""

    positions: Tensor
    """Of each new token in its text."""
    texts: Tensor
    """The number of each new token's text."""
    cached_texts: Tensor
    """The same for each row of the cache."""
    fresh: dict[str, Tensor] = field(default_factory=dict)
    """By array of the cache, the rows of the new tokens. The caller appends them."""

    def attend(self, layer: str, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """All are (1, tokens, heads, width). Groups of the queries' heads share one of keys and values.

        The cache and the new tokens are scored apart, since joining them would copy the cache.
        """
        _, tokens, heads, width = queries.shape
        shared, held = keys.shape[2], []
        for name, new in {"keys": keys[0], "values": values[0]}.items():
            self.fresh[key := f"{CACHE}{layer}/{name}"] = new
            held.append(placeholder(key, (self.cached_texts.size, *new.shape[1:])))
        rows = (queries[0] * width**-0.5).permute(1, 0, 2).reshape(shared, -1, width)
        own = self.texts.broadcast_to((heads // shared, tokens)).reshape(-1, 1)
        is_earlier = iota(tokens) <= (iota(own.size) % tokens)[:, None]
        seen = equal(self.cached_texts, own), equal(self.texts, own) & is_earlier
        scores = [
            where(mask, _scores(rows, each.permute(1, 0, 2), tokens), _HIDDEN)
            for mask, each in zip(seen, (held[0], keys[0]), strict=True)
        ]
        highest = maximum(*(each.max(2, keepdims=True) for each in scores))
        old, new = (exp(each - highest) for each in scores)
        total = old.sum(2, keepdims=True) + new.sum(2, keepdims=True)
        mixed = _mix(old, held[1].permute(1, 0, 2), tokens) + _mix(new, values[0].permute(1, 0, 2), tokens)
        return (mixed / total).reshape(heads, tokens, -1).permute(1, 0, 2)[None]


# One token's products are bound by memory, so they are plain sums and not tiles.
def _scores(rows: Tensor, keys: Tensor, tokens: int) -> Tensor:
    return rows @ keys.mT if tokens > 1 else (rows[:, :, None] * keys[:, None]).sum(3)


def _mix(weights: Tensor, values: Tensor, tokens: int) -> Tensor:
    return weights @ values if tokens > 1 else (weights[..., None] * values[:, None]).sum(2)
