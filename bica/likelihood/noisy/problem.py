"""The noisy model of independent rows, as the arrays that its kernels work on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bica.gaps.within_rows import Gaps, gaussian_completion
from bica.likelihood.noisy.target import NoisyTarget, raw_parameters
from bica.likelihood.problem import Problem
from bica.matrices import inverse_softplus
from bica.model.frame import observed_ties
from bica.model.graph import ICAModel
from bica.model.mixtures import raw_mixtures
from bica.model.sources import weight_roots

_START_SEED = 0x57A27  # not a small number, or it could repeat a user's simulated sources


class NoisyProblem(Problem):
    def __init__(self, model: ICAModel, biased: bool = False) -> None:
        spec, pilot, rows = model.spec, model.spec.pilot, model.spec.rows
        (m, K), n, unit = spec.mixtures.raw_knots.shape, len(pilot.scale), spec.noise_unit
        latent, expected = rows.latent, rows.trend + pilot.centre
        standard, _, covariance = gaussian_completion((rows.values - expected) / pilot.scale)
        self.inverse_basis = pilot.white_basis(covariance)
        shapes = {"Z": (m, n), "z": (1 + rows.design.shape[1], n), "s": unit.shape}
        basis = np.linalg.inv(self.inverse_basis)
        super().__init__(model, basis * pilot.scale, shapes | {"r": (m, K), "t": (m,)}, biased)
        self.gaps = Gaps(latent) if latent.any() else None
        self.bounds = (rows.bounds() - expected[latent]) / pilot.scale[np.nonzero(latent)[1]]
        if rows.gauges:  # start off the planes of the grid and of the limits
            (lower, upper), rng = self.bounds, np.random.default_rng(_START_SEED)
            start = ((rows.completed - pilot.centre) / pilot.scale)[latent].clip(lower, upper)
            closed = np.isfinite(upper - lower)
            start[closed] = rng.uniform(lower[closed], upper[closed])
            standard[latent] = start
        self.pilot_rows = (standard @ self.inverse_basis).astype(np.float32)
        self.target = NoisyTarget(
            basis=basis,
            noise_group=np.asarray(spec.noise_groups, np.int64),
            noise_floor=(1e-3 * pilot.sigma / pilot.scale) ** 2,
            densities=self.mixtures,
            standardize=bool(spec.hyper.standardize),
            direct=self.direct,
            frame=observed_ties(spec)["frame"],
            frame_precision=float(self.count * spec.hyper.standardize),
            wall_width=np.ones(m),
            priors=self.priors,
        )

    def memory(self, chains: int, threads: int) -> float:
        m, n = self.pilot.mixing.shape
        tiles = 4 * self.count * (chains * (n + 4 * m + 3) + threads * 9 * m)
        return tiles + ((chains + 3 * threads) * self.gaps.covariance_bytes if self.gaps else 0)

    def position(self, values: Mapping[str, np.ndarray], wall_width: np.ndarray) -> np.ndarray:
        """The position at which the model's free variables take those values."""
        pilot, index, position = self.pilot, self.index, np.zeros(self.size)
        if self.target.standardize:
            raw = raw_mixtures(self.spec, values)
            B = values["A"] / raw.spread[:, None]
            offset = self.levels(values)
            offset[0] -= raw.location @ B
        else:
            B, offset = values["A_raw"], -pilot.centre
        position[index["Z"]] = (
            (values[self.model.mixing] if self.direct else B) / pilot.scale @ self.inverse_basis
        )
        position[index["z"]] = offset / pilot.scale @ self.inverse_basis
        position[index["s"]] = self.noise_coordinates(values)
        position[index["r"]] = weight_roots(values["theta"], self.mixtures)
        position[index["hyper"]] = self.hyperparameters(values)
        if self.target.standardize:
            self.set_smoothing(position, values["smoothing"], wall_width)
        return position

    def set_smoothing(self, position: np.ndarray, smoothing: Any, wall_width: np.ndarray) -> None:
        excess = wall_width * inverse_softplus(smoothing / wall_width)
        position[self.index["t"]] = self.source_noise(position) + excess

    def source_noise(self, position: np.ndarray) -> np.ndarray:
        """The diagonal of Q."""
        raw, _, psi = raw_parameters(position, self.target)
        B = raw[: self.sources]
        return np.diag(np.linalg.inv(B / psi @ B.T))
