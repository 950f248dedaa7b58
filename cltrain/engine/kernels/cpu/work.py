"""Counts the work of a CPU's schedules over a whole product, in vectors or instructions."""

import math
from collections.abc import Sequence

from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.cpu.lines import Runs
from cltrain.engine.kernels.cpu.schedules import RegisterTiles, WinogradTiles, round_up
from cltrain.engine.kernels.cpu.winograd import planes_of, quad_grid
from cltrain.engine.kernels.target import Target, ceil_div

Counts = dict[str, float]


def _padded(length: int, tile: int, unit: int) -> int:
    """The length, where each tile's part of it is filled up to whole units."""
    return length // tile * round_up(tile, unit) + round_up(length % tile, unit)


def _multiplying(tile: RegisterTiles, rows: int, vectors: int, words: float, steps: float) -> Counts:
    blocks_down, blocks_across = rows / tile.block_rows, ceil_div(vectors, tile.block_vectors)
    return {
        "multiplies": rows * vectors * words,
        "a_reads": rows * blocks_across * words,
        "b_reads": blocks_down * vectors * words,
        "blocks": blocks_down * blocks_across * steps,
        "partial_results": rows * vectors * steps,
    }


def _packing(name: str, runs: Runs, tile: tuple[int, int], elements: float, per_vector: int) -> Counts:
    """`tile` is the side and the depth."""
    line = tile[runs.along_depth]
    piece = runs.piece(line)
    return {
        f"{name}_lines": elements / line,
        f"{name}_pieces": elements / piece,
        f"{name}_{'along' if runs.along_depth else 'across'}": elements / piece * ceil_div(piece, per_vector),
    }


def _direct(tile: RegisterTiles, product: Contraction, runs: Sequence[Runs], width: int) -> Counts:
    depth = sum(_padded(each, tile.depth, tile.turn_terms) for each in product.depths)
    steps = sum(ceil_div(each, tile.depth) for each in product.depths)
    rows, vectors = _padded(product.rows, tile.rows, tile.block_rows), ceil_div(product.columns, width)
    down, across = ceil_div(product.rows, tile.rows), ceil_div(product.columns, tile.columns)
    per_vector = width * tile.word_terms
    return (
        _multiplying(tile, rows, vectors, depth / tile.word_terms, steps)
        | _packing("a", runs[0], (tile.rows, tile.depth), rows * depth * across, per_vector)
        | _packing("b", runs[1], (tile.columns, tile.depth), vectors * width * depth * down, per_vector)
    )


def _winograd(tile: WinogradTiles, product: Contraction, runs: Sequence[Runs], width: int) -> Counts:
    image = product.image
    assert image is not None
    (quads, channels), all_quads = tile.quads_and_channels(image), math.prod(quad_grid(image))
    planes, vectors = planes_of(image), ceil_div(product.columns, width)
    quad_parts, channel_parts = ceil_div(all_quads, quads), image.channels // channels
    patches = all_quads * channel_parts * ceil_div(product.columns, tile.columns)
    counts: Counts = {
        "patch_pixels": planes * patches,
        "patch_vectors": planes * patches * ceil_div(channels, width),
    }
    if image.summed:
        rows = channel_parts * round_up(channels, tile.block_rows)
        counts |= _multiplying(tile, planes * rows, vectors, all_quads, quad_parts)
        counts["quad_vectors"] = planes * all_quads * vectors * channel_parts
        return counts | {"result_vectors": planes * rows * vectors * tile.splits}
    rows, kernels = round_up(all_quads, tile.block_rows), vectors * quad_parts
    counts |= _multiplying(tile, planes * rows, vectors, image.channels, channel_parts)
    counts |= _packing("b", runs[1], (tile.columns, channels), kernels * width * product.depth, width)
    counts["tap_vectors"] = planes * image.channels * kernels
    return counts | {"result_vectors": planes * rows * vectors * channel_parts}


def register_work(tile: RegisterTiles, product: Contraction, runs: Sequence[Runs], target: Target) -> Counts:
    """The share of the busiest core."""
    width, tiles = target.vector_width, tile.tiles(product)
    if isinstance(tile, WinogradTiles):
        counts = _winograd(tile, product, runs, width)
    else:
        counts = _direct(tile, product, runs, width)
    if product.panel:  # It is only fetched.
        counts |= {"b_lines": 0, "b_pieces": 0, "tap_vectors": 0}
    results = product.batch * tile.splits * product.rows * ceil_div(product.columns, tile.columns)
    counts |= {
        "tiles": tiles,
        "result_lines": results,
        "out_of_cache": counts["multiplies"] * max(tile.private_bytes(product, target) / 2**19 - 1, 0),
    }
    # Cores start and run unevenly, and the more there are, the longer they wait for the last tile.
    share = (ceil_div(tiles, target.compute_units) + min(0.02 * (target.compute_units - 1), 0.3)) / tiles
    return {name: count * share for name, count in counts.items()}
