"""Matrices of the form A diag(powers) A', whose joint diagonalisation separates the sources.

After Reyhani and Bickel (2009). Rows come in whitened, so one small ridge suits all data.
"""

import numpy as np
import pandas as pd
from scipy.signal.windows import parzen

RIDGE = 1e-10  # keeps a block of digital silence positive definite
KERNEL_ROWS = 1000  # the cost of a group grows as the square of its rows
# At any one bandwidth, different shapes can have equal information. At two they rarely do.
BANDWIDTH_FACTORS = (0.7, 1.4)


def covariance(block: np.ndarray) -> np.ndarray:
    """A block's covariance about its own mean."""
    centred = block - block.mean(axis=0)
    return centred.T @ centred / len(block) + RIDGE * np.eye(block.shape[1])


def inverse_fisher(block: np.ndarray, gamma: float, bandwidth: float | None) -> np.ndarray:
    """The inverse of M = E[p^-gamma grad p grad p'], with unit trace, for each bandwidth.

    M has the form B' D B, so it is the inverse that can stand in for a covariance. A spherical
    kernel keeps the sources independent only in whitened data, so the block is whitened by its own
    covariance. A long block is dealt into groups, which keeps the cost linear in its rows.
    """
    m = block.shape[1]
    root = np.linalg.cholesky(covariance(block))
    white = (block - block.mean(axis=0)) @ np.linalg.inv(root).T
    n_groups = -(-len(block) // KERNEL_ROWS)
    # The normal-reference bandwidth for a density's gradient.
    reference = (4 * n_groups / ((m + 4) * len(block))) ** (1 / (m + 6))
    bandwidths = [bandwidth] if bandwidth else [reference * f for f in BANDWIDTH_FACTORS]
    fisher = sum(_gradient_products(white[g::n_groups], gamma, bandwidths) for g in range(n_groups))
    inverse = root @ np.linalg.inv(unit_trace(fisher + np.finfo(float).tiny * np.eye(m))) @ root.T
    return unit_trace(inverse)


def unit_trace(matrices: np.ndarray) -> np.ndarray:
    """Scale each matrix to a trace of 1, and add the ridge."""
    traces = np.trace(matrices, axis1=1, axis2=2)[:, None, None]
    return matrices / traces + RIDGE * np.eye(matrices.shape[1])


def _gradient_products(points: np.ndarray, gamma: float, bandwidths: list[float]) -> np.ndarray:
    """Sum p^-gamma grad p grad p' over the points, leaving each out of its own kernel estimate."""
    lengths = (points**2).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    nearest = distances.min(axis=1, keepdims=True)
    distances -= nearest  # so that an isolated point's kernels do not all underflow
    products = []
    for bandwidth in bandwidths:
        kernels = np.exp(distances * (-0.5 / bandwidth**2))
        total = kernels.sum(axis=1, keepdims=True)
        scores = kernels @ points / total - points  # h^2 grad p / p
        density = total * np.exp(nearest * (-0.5 / bandwidth**2))
        products.append((scores * density ** (2 - gamma)).T @ scores)
    return np.array(products)


def lagged_spectra(
    white: np.ndarray, labels: np.ndarray, times: np.ndarray, lags: int
) -> np.ndarray:
    """The symmetrised covariances at lags 0 to `lags`, combined into one matrix a frequency band.

    A lagged covariance can be indefinite. Their tapered cosine transform holds the same
    information and is positive definite, so the likelihood criterion applies, as Whittle's.
    Two rows are paired only if they share a label and their `times` differ by the lag.
    """
    m = white.shape[1]
    series, owner = np.zeros((times[-1] + 1, m)), np.full(times[-1] + 1, -1)
    series[times] = white - pd.DataFrame(white).groupby(labels).transform("mean").to_numpy()
    owner[times] = labels
    covariances = [series.T @ series]
    for lag in range(1, lags + 1):
        product = (series[:-lag] * (owner[:-lag] == owner[lag:])[:, None]).T @ series[lag:]
        covariances.append(product + product.T)
    frequencies = np.pi * (np.arange(lags + 1) + 0.5) / (lags + 1)
    transform = np.cos(np.outer(frequencies, np.arange(lags + 1))) * parzen(2 * lags + 1)[lags:]
    return np.tensordot(transform, covariances, 1) / len(white) + RIDGE * np.eye(m)
