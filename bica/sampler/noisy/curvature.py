"""The mass matrix: the posterior's curvature given u, averaged over warm-up."""

from typing import Any

import numpy as np

from bica.likelihood.noisy.problem import NoisyProblem
from bica.likelihood.noisy.tiles import block_sizes, no_rows, row_groups
from bica.sampler.adaptation import LARGEST_DENSE, absolute
from bica.sampler.noisy.moves import evaluate_batch

# A deal of the rows into groups costs a gradient, and each group a set of tables. So there are this
# many groups in a deal, or more if that would take more deals than this.
_GROUPS, _MOST_DEALS = 64, 6
_SPARSE_CURVATURE = 3  # of a sparse Dirichlet at r = 0, times least_root^2


def coordinate_blocks(problem: NoisyProblem) -> list[np.ndarray]:
    """The mass matrix's blocks, as arrays of shape (blocks, size) of coordinates.

    With many sources the curvature is close to block-diagonal: a block for each source's own
    density, scale and offset, and a 2 x 2 block for each pair of sources. A wall must lie within a
    block, so in a direct position a source's block holds its whole row of A.
    """
    Z, z, s, r, t, hyper = problem.index.values()
    m = len(Z)
    varying = _by_block(problem)
    own, singles = [np.diagonal(Z)[:, None], r], [Z[:, m:].ravel(), hyper[varying.size :]]
    upper = np.triu_indices(m, m if problem.direct else 1)
    if problem.direct:
        own = [Z, r, problem.of_bias.reshape(m, -1)]
        singles = [np.setdiff1d(singles[1], problem.of_bias)]
    if problem.target.standardize:
        own += [z[0, :m, None], t[:, None]]
        singles += [z.ravel()[m:]]
    blocks = [np.hstack(own), np.column_stack([Z[upper], Z[upper[::-1]]]), s[None]]
    blocks += [varying, np.concatenate(singles)[:, None]]
    if problem.size <= LARGEST_DENSE:
        return [np.sort(np.concatenate([block.ravel() for block in blocks]))[None]]
    return [block for block in blocks if block.size]


def _by_block(problem: NoisyProblem) -> np.ndarray:
    """Each source's tilts and log scale in each block of rows: (block x source, knot + 1)."""
    if not problem.by_block:
        return np.zeros((0, 1), int)
    tilts, scales = problem.by_block
    return np.column_stack([tilts.reshape(scales.size, -1), scales.ravel()])


def fisher_information(chain: Any, positions: np.ndarray, precision: float) -> list[np.ndarray]:
    """The likelihood's curvature, from the scatter of its gradient between groups of rows.

    There are `precision` groups for each coordinate of the largest block, in a few deals of the
    rows. The same groups at nearby positions would only repeat each other.
    """
    rows, blocks = chain.rows, chain.blocks
    wanted = int(precision * max(block.shape[1] for block in blocks))
    count = min(max(wanted // _MOST_DEALS, min(wanted, _GROUPS)), block_sizes(rows).min())
    deals = min(round(wanted / count), 10 * _MOST_DEALS)
    deviations, rows_seen = [], 0
    for at in np.linspace(len(positions) - 1, 0, deals).astype(int):
        groups, repeated = row_groups(rows, count, chain.rng), np.tile(positions[at], (count, 1))
        _, gradients = evaluate_batch(repeated, chain.target, groups, chain.evaluator)
        deviations.append(gradients - gradients.mean(axis=0))  # the prior's part cancels
        rows_seen += int(groups.counts.sum())
    scores = np.vstack(deviations).T
    weight = rows.counts.sum() / rows_seen
    return [weight * scores[block] @ scores[block].swapaxes(1, 2) for block in blocks]


def prior_curvature(chain: Any, positions: np.ndarray) -> list[np.ndarray]:
    """The curvature of all but the likelihood.

    It comes from differences of the gradient, one coordinate of every block at a time, and from
    formulas in r and t, where the curvature at one point says little about the next.
    """
    problem, target, rows, blocks = chain.problem, chain.target, chain.rows, chain.blocks
    index, position = problem.index, positions[-1]
    nudge = np.full(problem.size, 0.3 / target.densities.radial_precision**0.5)
    nudge[index["s"]] = 0.02 * position[index["s"]]
    nudge[index["hyper"]] = 0.1
    weights = np.isin(np.arange(problem.size), index["r"])
    smooth = ~weights
    smooth[index["t"]] = False
    columns = [(at, k) for at, block in enumerate(blocks) for k in np.flatnonzero(smooth[block[0]])]
    probes = np.tile(position, (len(columns) + 1, 1))
    for probe, (at, k) in zip(probes, columns, strict=False):
        probe[blocks[at][:, k]] += nudge[blocks[at][:, k]]
    empty = no_rows(rows, len(probes))
    values, gradients = evaluate_batch(probes, target, empty, chain.evaluator)
    # A probe may leave the prior's support.
    usable = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
    changes = np.where(usable[:, None] & smooth, gradients[-1] - gradients, 0)

    curvatures = [np.zeros((*block.shape, block.shape[1])) for block in blocks]
    for change, (at, k) in zip(changes, columns, strict=False):
        curvatures[at][:, k] = change[blocks[at]] / nudge[blocks[at][:, k, None]]

    floor = np.ones(problem.size)
    floor[index["r"]] = _SPARSE_CURVATURE / target.densities.least_root**2
    floor[index["t"]] = 0.1 / target.wall_width**2
    floor[index["s"]] = 0.1 / (positions[:, index["s"]] ** 2).mean(axis=0)
    # A tilt is stiff while its knot has weight, which it may gain at any time.
    floor[_by_block(problem)[:, :-1]] = 0.03 * problem.count / len(rows.cross)
    source = np.full(problem.size, -1)
    source[index["r"]] = np.arange(len(index["r"]))[:, None]
    radial = 2 * (positions * weights).T
    for curvature, block in zip(curvatures, blocks, strict=True):
        curvature[:] = absolute(curvature)
        same = source[block][:, :, None] == source[block][:, None, :]
        outer = radial[block] @ radial[block].swapaxes(1, 2) / len(positions)
        curvature += target.densities.radial_precision * same * outer
        curvature += floor[block][:, :, None] * np.eye(block.shape[1])
    return curvatures
