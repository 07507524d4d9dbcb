"""The mass matrix of the model with memory, or without noise."""

from collections.abc import Callable, Sequence

import numpy as np

from bica.likelihood.exact.problem import ExactProblem
from bica.likelihood.exact.target import ExactTarget
from bica.sampler.adaptation import LARGEST_DENSE, absolute

_STIFFEST = 2.5  # the most curvature, as a multiple of the mass, that one source's row may have
_LEAST_WEIGHT_MASS = 0.1  # as a share of the most curvature that a weight's root can have
# A weight that few rows depend on is far from Gaussian, and all the weights' energy errors add up.
# Beyond this many they are made heavier in proportion, so that they do not set the step for A.
_MOST_NIMBLE_WEIGHTS = 60
_NOISE_PROBES = 8  # among which many noise sds are shared out, as they hardly interact
_NUDGE = 0.5  # of a posterior sd, by which a probe of the curvature moves a coordinate


def coordinate_blocks(problem: ExactProblem) -> list[np.ndarray]:
    """One dense block, or else one for each pair of sources and for each source's scale and
    filter. Then come each source's weights, and last the coordinates that stand alone."""
    index = problem.index
    varying = np.setdiff1d(index["hyper"], _shared_hyperparameters(problem))
    every, U = np.arange(problem.size), index["U"]
    blocks = [np.setdiff1d(every, np.append(index["r"], varying))[None]]
    if blocks[0].size > LARGEST_DENSE and not problem.direct:  # walls must lie within a block
        upper = np.triu_indices(len(U), 1)
        pairs = np.column_stack([U[upper], U[upper[::-1]]])
        blocks = [pairs, np.column_stack([U.diagonal(), index["phi"]])]
    blocks.append(index["r"])
    return [*blocks, np.setdiff1d(every, np.concatenate([x.ravel() for x in blocks]))[:, None]]


def _shared_hyperparameters(problem: ExactProblem) -> np.ndarray:
    return problem.index["hyper"][sum(at.size for at in problem.by_block) :]


def curvatures(
    problem: ExactProblem,
    target: ExactTarget,
    position: np.ndarray,
    blocks: list[np.ndarray],
    variances: np.ndarray,
    evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
) -> list[np.ndarray]:
    """The curvature given the latents: by differences of the gradient, or else by formulas.
    `evaluate` gives the log density and its gradient at each of several positions.

    But for the determinant, the likelihood is a sum over sources. So with many of them, one
    probe moves the same coordinate of every source.
    """
    index, dense = problem.index, len(blocks) == 3

    def probe(sets: Sequence[np.ndarray]) -> np.ndarray:
        """For each set, the fall in the gradient for a unit step in each of its coordinates."""
        trials = np.tile(position, (len(sets) + 1, 1))
        nudges = np.array([[_NUDGE * variances[at].min() ** 0.5] for at in sets])
        for trial, at, nudge in zip(trials, sets, nudges, strict=False):
            trial[at] += nudge
        values, gradients = evaluate(trials)
        return np.where(np.isfinite(values[:-1, None]), gradients[-1] - gradients[:-1], 0) / nudges

    floor, (first, *_, singles) = _floor(problem, target, position, dense), blocks
    diagonal = np.zeros(problem.size)
    if dense:
        found = [probe([*first.T])[None, :, first[0]]]
    else:
        m, own = problem.sources, np.hstack([index["U"], index["phi"]])
        by_source = probe([*own.T])[:, own].swapaxes(0, 1)
        power = problem.count - m - problem.white.shape[0]  # of the determinant
        by_source[range(m), range(m), :m] -= power * (1 - np.eye(m))
        found = _assemble(absolute(by_source), power)
        noise = (index["s"][first::_NOISE_PROBES] for first in range(_NOISE_PROBES))
        sets = [index["xi"], *index["gamma"], *filter(len, noise)]
        sets += [*np.setdiff1d(_shared_hyperparameters(problem), problem.of_bias)[:, None]]
        sets += [*filter(len, problem.of_bias.T)]
        for at, fall in zip(sets, probe(sets), strict=True):
            diagonal[at] = fall[at]
        diagonal[index["xi"]] -= 1  # the prior on A can be far firmer about a source than its tie
    found += [_weight_curvature(problem, target, position), diagonal[singles][:, :, None]]
    found = [
        absolute(curvature) + floor[block][:, :, None] * np.eye(block.shape[1])
        for curvature, block in zip(found, blocks, strict=True)
    ]
    found[-2] *= max(1, index["r"].size / _MOST_NIMBLE_WEIGHTS)
    return found


def _assemble(by_source: np.ndarray, power: float) -> list[np.ndarray]:
    """The blocks for pairs, and for each source's scale and filter, from each source's own
    curvature. `power` is that of the determinant, which joins the two entries of a pair."""
    m = len(by_source)
    h, upper = np.einsum("ijj->ij", by_source[:, :m, :m]), np.triu_indices(m, 1)
    # Pairs overlook that a few bursts can hold most of a source's curvature.
    root = np.sqrt(h + 1)[:, :, None]
    stiffness = np.linalg.eigvalsh(by_source[:, :m, :m] / root / root.swapaxes(1, 2))[:, -1:]
    h = h * np.maximum(stiffness / _STIFFEST, 1)
    pairs = np.full((len(upper[0]), 2, 2), float(power))
    pairs[:, 0, 0], pairs[:, 1, 1] = h[upper], h.T[upper]
    own = np.array([np.r_[j, m : by_source.shape[1]] for j in range(m)])
    return [pairs, by_source[np.arange(m)[:, None, None], own[:, :, None], own[:, None, :]]]


def _weight_curvature(
    problem: ExactProblem, target: ExactTarget, position: np.ndarray
) -> np.ndarray:
    """For each source's r: the Fisher information by quadrature, and that of the two ties."""
    knots, widths = problem.mixtures.knots, problem.mixtures.kernel_variances**0.5
    r = position[problem.index["r"]]
    r = r / np.linalg.norm(r, axis=1, keepdims=True)
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    points = knots[:, :, None, None] + widths[:, :, None, None] * nodes[:, None]
    scaled = (points - knots[:, None, None]) / widths[:, None, None]
    kernels = np.exp(-0.5 * scaled**2) / widths[:, None, None]  # (source, knot, node, knot)
    ratios = kernels / (kernels @ r[:, None, :, None] ** 2 + 1e-300)
    overlap = weights / weights.sum() @ ratios * r[:, :, None] * r[:, None]
    stretch = r * target.heights / target.frame_sd[0, :, None]
    ties = stretch[:, :, None] * stretch[:, None]
    return 4 * (target.densities.radial_precision * overlap + ties)


def _floor(
    problem: ExactProblem, target: ExactTarget, position: np.ndarray, dense: bool
) -> np.ndarray:
    """What is added to the probes' curvature, and all of it for coordinates with no probe."""
    index, rows = problem.index, problem.count
    floor, split = np.ones(problem.size), problem.split(position, target)
    # Two sources that nothing tells apart turn freely, but their coordinates are not straight.
    floor[index["U"]] = rows**0.5
    floor[index["s"]] = 0.1 / position[index["s"]].clip(0.01) ** 2
    floor[index["r"]] = _LEAST_WEIGHT_MASS * 4 * problem.mixtures.radial_precision
    if not dense:
        outside = np.diag(split.precision)[problem.sources :] * rows * problem.noise
        floor[index["H"]] += outside + target.outside_sd.reshape(index["H"].shape) ** -2
    if problem.by_block:
        sizes = rows * problem.mixtures.shares[:, None]
        tilts, scales = problem.by_block
        weights = position[index["r"]] ** 2 * np.exp(position[tilts])
        floor[tilts] += sizes[:, None] * (weights / weights.sum(axis=2, keepdims=True) + 0.03)
        floor[scales] += 3 * sizes + 1 / (position[scales].var(axis=0) + 0.01)
    return floor
