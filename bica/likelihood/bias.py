"""The error in A that the model cannot see, as an unknown: the likelihood is read at A - bias.

The bias is normal, with the size that the pilot's refits give it. A built-in prior is a vague one
on what the model fits, so it too is read at A - bias. The bias is then independent of all else, and
is drawn directly. Bounds and a user's terms are statements about A itself. They tie the bias to the
rest, and the chains then move in A - bias and in the bias over its sd.
"""

from typing import NamedTuple

import numpy as np

from bica.matrices import Floats, kernel, product, transposed
from bica.model.spec import REFIT_SHARE, WIDEST_SD, ModelSpec

_SEED = 0xB1A5  # not a small number, or it could repeat a user's simulated sources
# On the variance of a move in any direction. Spread evenly, the measured size would cover only if
# it were exact, but it comes from one refit, which is blind to what lies along the map itself.
_ANY_WAY = 2.0


class Bias(NamedTuple):
    sd: Floats  # (source, coordinate); it has no rows where there is no bias
    basis: Floats  # (coordinate, channel)

    def draws(self, chains: int, count: int) -> Floats:
        """(chain, draw, source, channel), centred so that they leave the mean of A as it is."""
        standard = np.random.default_rng(_SEED).standard_normal((chains, count, *self.sd.shape))
        return (self.sd * (standard - standard.mean(axis=(0, 1)))) @ self.basis


def bias_for(spec: ModelSpec, basis: np.ndarray, anywhere: list[int]) -> Bias:
    """`basis` starts with the pilot's maps. The sources in `anywhere` may lie anywhere among each
    other, as far as the data go."""
    findings, (m, n) = spec.findings, spec.pilot.mixing.shape
    leak, others = np.zeros((m, m)), 1 - np.eye(m)
    if spec.lags and findings.inflation and findings.scatter is not None:
        # The refits measure the whole error, of which the plain posterior has 1 / typical.
        leak = REFIT_SHARE * findings.scatter * others * (1 - 1 / findings.inflation.typical)
    for departure in findings.departures.values():
        chief = np.eye(m)[departure.leak.argmax(axis=1)]
        leak = np.maximum(leak, departure.leak * chief)
    leak[np.ix_(anywhere, anywhere)] = others[np.ix_(anywhere, anywhere)]
    leak *= WIDEST_SD**2 / leak.sum(axis=0).clip(WIDEST_SD**2)

    # Source i leaking into source j moves map i along map j. A leak from none of the fitted
    # sources may move a map in any direction.
    variance = np.pad((leak * others).T, [(0, 0), (0, n - m)])
    squares = ((basis / spec.pilot.scale) ** 2).sum(axis=1)
    variance += np.outer(np.diag(leak) * squares[:m], 1 / squares) * _ANY_WAY / n
    return Bias(np.sqrt(variance)[: m * bool(variance.any())].copy(), basis)


@kernel
def add_bias(bias: Bias, standard: Floats, found: Floats, A: Floats) -> None:
    """From the bias over its sd, set the bias in the channels and add it to A. All are flat."""
    white = np.empty(bias.sd.shape)
    for j in range(white.shape[0]):
        for c in range(white.shape[1]):
            white[j, c] = bias.sd[j, c] * standard[j * white.shape[1] + c]
    for i, entry in enumerate(product(white, bias.basis).reshape(-1)):
        found[i] = entry
        A[i] += entry


@kernel
def bias_log_prior(bias: Bias, standard: Floats, d_A: Floats, slopes: Floats) -> float:
    """Sets the slopes in the bias over its sd, given those of the terms that are read at A."""
    d_white, value = product(d_A.reshape(bias.sd.shape), transposed(bias.basis)), 0.0
    for i, slope in enumerate(d_white.reshape(-1)):
        value -= 0.5 * standard[i] ** 2
        slopes[i] = bias.sd.reshape(-1)[i] * slope - standard[i]
    return value
