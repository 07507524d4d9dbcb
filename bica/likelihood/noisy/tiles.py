"""Lays rows out in tiles for the likelihood kernel."""

import numpy as np

from bica.likelihood.noisy.rows import TiledRows, update_cross

_TILE_CELLS = 2**15  # a tile then fits the second-level cache
_MOST_GROUPED_ROWS = 2**16  # enough to estimate the curvature


class Layout:
    """The tile of each row, and its place within it. No tile spans two blocks."""

    def __init__(self, block: np.ndarray, columns: int) -> None:
        sizes = np.bincount(block)
        typical = int(np.median(sizes))
        self.width = -(-typical // (8 * -(-typical // max(_TILE_CELLS // columns, 128)))) * 8
        self.first_tiles = np.append(0, np.cumsum(-(-sizes // self.width)))
        rank = np.argsort(np.argsort(block, kind="stable")) - (np.cumsum(sizes) - sizes)[block]
        self.tile, self.within = self.first_tiles[block] + rank // self.width, rank % self.width

    def gather(self, tiles: np.ndarray) -> np.ndarray:
        """(tile, column, place) as (row, column)."""
        return tiles[self.tile, :, self.within]

    def rows(self, x: np.ndarray, design: np.ndarray, u: np.ndarray) -> TiledRows:
        """With the first guide: V = 1, and a at the pilot's sources, which lead x."""
        n, m = x.shape[1], u.shape[1]
        tiles = np.zeros(
            (self.first_tiles[-1], n + 1 + design.shape[1] + 2 * m, self.width), np.float32
        )
        for columns, part in [
            (slice(n), x),
            (n, 1),
            (slice(n + 1, -2 * m), design),
            (slice(-2 * m, -m), x[:, :m]),
            (slice(-m, None), u),
        ]:
            tiles[self.tile, columns, self.within] = part
        ones = np.ones((len(self.first_tiles) - 1, m))
        return _rows(
            tiles,
            np.bincount(self.tile),
            self.first_tiles,
            ones,
            ones.copy(),
            ones.astype(np.int64),
        )


def block_sizes(rows: TiledRows) -> np.ndarray:
    return np.add.reduceat(rows.counts, rows.first_tiles[:-1])


def row_groups(rows: TiledRows, count: int, rng: np.random.Generator) -> TiledRows:
    """`count` random groups of rows, each with an equal part of every block."""
    sizes = block_sizes(rows)
    share = min(1, _MOST_GROUPED_ROWS / sizes.sum())
    widths = np.maximum(sizes * share // count, 1).astype(int)
    tiles = np.zeros((count, len(sizes), rows.tiles.shape[1], widths.max()), np.float32)
    for block, (size, width) in enumerate(zip(sizes, widths, strict=True)):
        chosen = np.sort(rng.choice(size, (count, width), replace=False))
        tile, within = np.divmod(chosen, rows.tiles.shape[2])
        part = rows.tiles[rows.first_tiles[block] + tile, :, within]
        tiles[:, block, :, :width] = part.swapaxes(1, 2)
    return _grouped(rows, tiles, widths)


def no_rows(rows: TiledRows, count: int) -> TiledRows:
    """Empty groups, on which the posterior is the prior."""
    tiles = np.zeros((count, len(rows.cross), rows.tiles.shape[1], 1), np.float32)
    return _grouped(rows, tiles, np.zeros(len(rows.cross), int))


def _grouped(rows: TiledRows, tiles: np.ndarray, widths: np.ndarray) -> TiledRows:
    count, blocks = tiles.shape[:2]
    settings = (np.tile(x, (count, 1)) for x in (rows.guide_variance, rows.core, rows.bits))
    flat = tiles.reshape(-1, *tiles.shape[2:])
    return _rows(flat, np.tile(widths, count), np.arange(count * blocks + 1), *settings)


def _rows(
    tiles: np.ndarray,
    counts: np.ndarray,
    first_tiles: np.ndarray,
    V: np.ndarray,
    core: np.ndarray,
    bits: np.ndarray,
) -> TiledRows:
    (count, columns, width), (blocks, m) = tiles.shape, V.shape
    rows = TiledRows(
        tiles=tiles,
        counts=counts,
        blocks=np.repeat(np.arange(blocks), np.diff(first_tiles)),
        first_tiles=first_tiles,
        cross=np.empty((blocks, columns - m, columns - m)),
        guide_variance=V,
        core=core,
        bits=bits,
        shifts=np.zeros((count, m, width), np.float32),
        slopes=np.zeros((count, m, width), np.float32),
        L=np.zeros((blocks, m, m), np.float32),
        moved=np.zeros(m),
        B=np.zeros((m, columns)),
        log_weights=np.zeros((count, width)),
    )
    update_cross(rows)
    return rows
