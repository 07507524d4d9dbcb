"""A prior on A that says where each source's map lies, such as a population of recordings gives."""

from typing import Any

import numpy as np
import pymc as pm

from bica.identify import matching_order
from bica.matrices import Floats
from bica.model.mixing import MixingPrior
from bica.model.settings import Hyperparameters
from bica.model.spec import Pilot


class AnchoredPrior(MixingPrior):
    """Each row of A is multivariate normal. All is in the data's units, on the fitted channels.

    `maps` (source, channel) are the data's own estimates in the order and signs that are wanted,
    and `turn` is the rotation of them that the prior is expected to bring about. `anchored` lists
    the sources that the prior tells from all others, whatever their densities.
    """

    def __init__(
        self,
        mean: np.ndarray,
        covariance: np.ndarray,
        maps: np.ndarray,
        turn: np.ndarray,
        anchored: list[int],
    ) -> None:
        unit = np.sqrt(np.einsum("jii->i", covariance) / len(mean))
        super().__init__(turn @ maps, unit, Hyperparameters())
        self.mean, self.maps, self.turn, self.anchored = mean, maps, turn, anchored
        self.covariance = covariance / np.outer(unit, unit)
        self.constants = np.append(mean / unit, np.linalg.inv(self.covariance))
        self.start = {}

    def __repr__(self) -> str:
        return "<the population's prior>"

    def add(self, name: str) -> Any:
        root = self.unit[:, None] * np.linalg.cholesky(self.covariance)
        return pm.MvNormal(name, self.mean, chol=root, dims=("source", "channel"))

    @staticmethod
    def kernel(B: Floats, own: Floats, constants: Floats, d_B: Floats, d_own: Floats) -> float:
        (m, n), value = B.shape, 0.0
        for j in range(m):
            for i in range(n):
                slope, row = 0.0, (m + j * n + i) * n
                for k in range(n):
                    slope += constants[row + k] * (constants[j * n + k] - B[j, k])
                d_B[j, i] = slope
                value += 0.5 * slope * (B[j, i] - constants[j * n + i])
        return value

    def placed(self, pilot: Pilot, covariance: np.ndarray) -> Pilot:
        """The pilot in this prior's labels, and turned, so that the knots suit the posterior's
        sources and its draws are aligned with the right ones. `covariance` is the data's."""
        if pilot.mixing.shape != self.maps.shape:
            raise ValueError(
                f"This prior was made for a recording with (sources, channels) = "
                f"{self.maps.shape}, not {pilot.mixing.shape}. Use GroupBICA.fit_recording."
            )
        pilot = pilot.relabelled(*matching_order(pilot.unmixing @ self.maps.T))
        return pilot.blended(self.turn, covariance)

    def confounded(self, near_gaussian: np.ndarray) -> np.ndarray:
        """Marks those of the marked sources that this prior does not separate either."""
        left = near_gaussian & ~np.isin(range(len(near_gaussian)), self.anchored)
        return left & (left.sum() > 1)
