"""Lays rows out in tiles for the likelihood kernel."""

import numpy as np

from bica.sampler.likelihood import Rows

_TILE_CELLS = 2**15  # a tile then fits the second-level cache
_MOST_GROUPED_ROWS = 2**16


def tiled(columns: np.ndarray, width: int) -> np.ndarray:
    """(rows, columns) as (tiles, columns, width), padded with zeros."""
    padded = np.zeros((-(-len(columns) // width) * width, columns.shape[1]), np.float32)
    padded[: len(columns)] = columns
    return np.ascontiguousarray(padded.reshape(-1, width, columns.shape[1]).swapaxes(1, 2))


def untiled(tiles: np.ndarray, count: int) -> np.ndarray:
    return tiles.swapaxes(1, 2).reshape(-1, tiles.shape[1])[:count]


def make_rows(x: np.ndarray, a: np.ndarray, u: np.ndarray, V: np.ndarray) -> Rows:
    count, m = a.shape
    columns = np.hstack([x, np.ones((count, 1)), a, u], dtype=np.float32)
    tiles = -(-count // max(_TILE_CELLS // columns.shape[1], 128))
    width = -(-count // (8 * tiles)) * 8
    counts = np.diff(np.minimum(np.arange(-(-count // width) + 1) * width, count))
    rows = _with_tiles(tiled(columns, width), counts, V, np.ones(m), np.full(m, 5))
    update_cross(rows)
    return rows


def update_cross(rows: Rows) -> None:
    rows.cross[:] = sum(_crosses(tile, len(rows.cross)) for tile in rows.tiles)


def row_groups(rows: Rows, count: int) -> tuple[Rows, np.ndarray]:
    """Equal groups of interleaved rows, a tile each, and each group's cross-products."""
    total = rows.counts.sum()
    count = min(count, total)
    width = min(total, _MOST_GROUPED_ROWS) // count
    chosen = np.linspace(0, total - 1, width * count).round().astype(int).reshape(width, count).T
    tile, within = np.divmod(chosen, rows.tiles.shape[2])
    tiles = np.ascontiguousarray(rows.tiles[tile, :, within].swapaxes(1, 2))
    groups = _with_tiles(tiles, np.full(count, width), rows.guide_variance, rows.core, rows.bits)
    return groups, _crosses(tiles, len(rows.cross))


def no_rows(rows: Rows, count: int) -> tuple[Rows, np.ndarray]:
    """Empty groups, on which the posterior is the prior."""
    tiles = np.zeros((count, rows.tiles.shape[1], 1), np.float32)
    groups = _with_tiles(tiles, np.zeros(count, int), rows.guide_variance, rows.core, rows.bits)
    return groups, np.zeros((count, *rows.cross.shape))


def _crosses(tiles: np.ndarray, size: int) -> np.ndarray:
    fixed = tiles[..., :size, :].astype(float)
    return fixed @ fixed.swapaxes(-1, -2)


def _with_tiles(
    tiles: np.ndarray, counts: np.ndarray, V: np.ndarray, core: np.ndarray, bits: np.ndarray
) -> Rows:
    count, columns, width = tiles.shape
    cross = np.zeros((columns - len(V), columns - len(V)))
    shifts, slopes = np.zeros((2, count, len(V), width), np.float32)
    L, log_weights = np.zeros((len(V), len(V)), np.float32), np.zeros((count, width))
    return Rows(tiles, counts, cross, V, core, bits, shifts, slopes, L, 0 * V, log_weights)
