"""The noisy model of independent rows, as the arrays that its kernels work on."""

from typing import Any

import numpy as np
import pymc as pm

from bica.gaps.within_rows import Gaps, gaussian_completion
from bica.likelihood.noisy.target import NoisyTarget, raw_parameters
from bica.likelihood.problem import Problem
from bica.model.mixtures import SourceDensities, source_densities
from bica.pilot.noise import group_scale


class NoisyProblem(Problem):
    """The noisy model of independent rows."""

    def __init__(self, model: pm.Model) -> None:
        super().__init__(model)
        data, values = self.data, self.record.table.values
        centre, scale, groups = data["pilot_centre"], data["pilot_scale"], data["noise_group"]
        (m, K), n = data["raw_knots"].shape, len(scale)

        self.gaps = Gaps(np.isnan(values)) if np.isnan(values).any() else None
        standard, _, covariance = gaussian_completion((values - centre) / scale)
        self.inverse_basis = self.pilot.white_basis(covariance)
        self.pilot_rows = (standard @ self.inverse_basis).astype(np.float32)

        initial = model.rvs_to_initial_values
        self.start: list[Any] = [
            None if v is None else np.asarray(initial[v], float) for v in self.core
        ]
        unit = group_scale(scale, groups)
        standardize = "frame" in model.named_vars
        self.target = NoisyTarget(
            basis=np.linalg.inv(self.inverse_basis),
            centre=centre,
            scale=scale,
            noise_group=groups.astype(np.int64),
            noise_unit=unit,
            noise_floor=(1e-3 * np.atleast_1d(self.start[2])[groups] / scale) ** 2,
            densities=self.mixtures,
            standardize=standardize,
            frame=np.array(
                model.rvs_to_values[model["frame"]].data if standardize else np.zeros((2, m)), float
            ),
            frame_precision=float(data["frame_sd"] ** -2) if standardize else 0.0,
            wall_width=np.ones(m),
            constants=self.prior.constants,
        )
        self.basis = self.target.basis * scale
        shapes = {"Z": (m, n), "z": (n,), "s": unit.shape, "r": (m, K), "t": (m,)}
        names = [v.name if v is not None else f"unused {at}" for at, v in enumerate(self.core)]
        drawn = dict(zip(names, shapes.values(), strict=True))
        self._lay_out(shapes, drawn | {names[2]: self.start[2].shape})
        self.draw_index = {k: at for k, at in self.draw_index.items() if k in model.named_vars}

    def memory(self, chains: int, threads: int) -> float:
        m, n = self.pilot.mixing.shape
        tiles = 4 * self.count * (chains * (n + 4 * m + 3) + threads * 9 * m)
        return tiles + ((chains + 3 * threads) * self.gaps.covariance_bytes if self.gaps else 0)

    def position(self, core: list[Any], hyper: np.ndarray, wall_width: np.ndarray) -> np.ndarray:
        """The position at which A, mean, sigma, theta and smoothing take the values `core`."""
        A, mean, sigma, theta, smoothing = core
        target, index = self.target, self.index
        B, offset = A / target.scale, -target.centre / target.scale
        if target.standardize:
            by_block = {name: hyper[at] for name, at in self.by_block.items()}
            densities = self.densities({"theta": theta, "smoothing": smoothing, **by_block})
            location, spread = densities.location, densities.spread
            B = B / spread[:, None]
            offset = offset + mean / target.scale - location @ B
        position = np.zeros(self.size)
        position[index["Z"]] = B @ self.inverse_basis
        position[index["z"]] = offset @ self.inverse_basis
        position[index["s"]] = sigma / target.noise_unit
        position[index["r"]] = self._weight_roots(theta)
        position[index["hyper"]] = hyper
        if target.standardize:
            self.set_smoothing(position, smoothing, wall_width)
        return position

    def set_smoothing(self, position: np.ndarray, smoothing: Any, wall_width: np.ndarray) -> None:
        excess = smoothing + wall_width * np.log(-np.expm1(-smoothing / wall_width))
        position[self.index["t"]] = self.source_noise(position) + excess

    def source_noise(self, position: np.ndarray) -> np.ndarray:
        """The diagonal of Q."""
        raw, _, psi = raw_parameters(position, self.target)
        return np.diag(np.linalg.inv(raw[:-1] / psi @ raw[:-1].T))

    def densities(self, parameters: dict[str, np.ndarray]) -> SourceDensities:
        data, theta = self.data, parameters["theta"]
        smoothing = parameters.get("smoothing", np.zeros(theta.shape[:-1]))
        blocks = self._blocks(parameters)
        return source_densities(theta, data["raw_knots"], data["raw_bandwidth"], smoothing, blocks)

    def derived(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        densities = self.densities(parameters)
        derived, location, spread = densities.variables, densities.location, densities.spread
        if "A_raw" in parameters:
            derived["A"] = spread[..., None] * parameters["A_raw"]
            derived["mean"] = (location[..., None] * parameters["A_raw"]).sum(axis=-2)
        return derived | self._grouped_noise(parameters)
