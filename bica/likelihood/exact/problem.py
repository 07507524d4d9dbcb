"""The model with memory, or without noise, as the arrays that its kernels work on."""

from collections.abc import Mapping

import numpy as np

from bica.likelihood.exact.target import ExactTarget, Projection, project, raw_unmixing
from bica.likelihood.problem import Problem
from bica.model.frame import observed_ties
from bica.model.graph import ICAModel
from bica.model.sources import weight_roots
from bica.model.spec import ExactConstants


class ExactProblem(Problem):
    def __init__(self, model: ICAModel, constants: ExactConstants, biased: bool) -> None:
        spec, (m, n), K = model.spec, model.spec.pilot.mixing.shape, constants.heights.shape[1]
        shapes = {"U": (m, m), "H": (m, n - m), "xi": (m,), "zeta": (n,)}
        shapes |= {"gamma": (spec.rows.design.shape[1], n)}
        shapes |= {"s": spec.noise_unit.shape, "phi": (m, spec.lags), "r": (m, K)}
        basis = np.ascontiguousarray(np.linalg.inv(constants.to_white).T)
        super().__init__(model, basis, shapes, biased)
        if self.direct:
            self.index["U"], self.index["H"] = np.hsplit(np.arange(m * n).reshape(m, n), [m])
        self.constants, self.noise = constants, spec.noise_groups is not None
        self.missing, seen = spec.rows.latent, observed_ties(spec)
        self.expected = (
            (spec.rows.trend + spec.pilot.centre)[self.missing]
            if self.missing.any()
            else np.zeros(0)
        )
        lower, upper = spec.rows.bounds() - self.expected
        # A clipped cell lies above its limit if its side is 1, and below if it is -1.
        self.sides = 1.0 * np.isfinite(lower) - np.isfinite(upper)
        self.limits = np.select([self.sides > 0, self.sides < 0], [lower, upper])
        self.deviations = spec.rows.completed - spec.pilot.centre
        self.white = (constants.to_white @ self.deviations.T).astype(np.float32)
        self.target = ExactTarget(
            origin=np.eye(m),
            direct=self.direct,
            to_white=np.ascontiguousarray(constants.to_white),
            basis=self.basis,
            covariance=np.ascontiguousarray(constants.white_covariance),
            noise_group=np.asarray(spec.noise_groups if self.noise else [], np.int64),
            densities=self.mixtures,
            heights=constants.heights,
            frame=seen["frame"],
            frame_sd=constants.frame_sd,
            level=seen["level"],
            level_sd=constants.level_sd,
            outside=seen["outside"].ravel(),
            outside_sd=np.where(self.noise, np.inf, constants.outside_sd).ravel(),
            leftover_filter=constants.leftover_filter,
            leftover_precision=constants.leftover_map.T @ constants.leftover_map,
            opening_weight=float(constants.opening_weight),
            priors=self.priors,
        )

    def memory(self, chains: int, threads: int) -> float:
        m, n = self.pilot.mixing.shape
        latent = self.noise or self.missing.any()
        return (
            4 * self.count * (chains * (m + 3 * n * latent) + threads * (2 * m + 10 * n * latent))
        )

    def start(self, search: int) -> np.ndarray:
        """The position at which that search ended, for an `origin` of the identity."""
        if self.direct:
            return self.position(self.initial)
        found = {
            "A": np.linalg.solve(self.pilot.searches[search].T, self.initial["A"]),
            "theta": self.spec.mixtures.start_theta[search],
            "filter": self.pilot.filters[search],
            "innovation_scale": self.constants.start_scale[search],
        }
        position, target = self.position(self.initial | found), self.target
        position[self.index["xi"]] = target.frame[1] / target.frame_sd[1]  # variances of 1
        return position

    def position(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The position at which the model's variables take those values, likewise."""
        target, index, m = self.target, self.index, self.sources
        raw = values["innovation_scale"][:, None] * values["A"] @ target.to_white.T
        position = np.zeros(self.size)
        levels = self.levels(values) @ target.to_white.T
        position[index["zeta"]] = (levels[0] - target.level) / target.level_sd
        position[index["gamma"]] = levels[1:]
        position[index["s"]] = self.noise_coordinates(values)
        position[index["phi"]] = values.get("filter", 0)
        position[index["r"]] = weight_roots(values["theta"], self.mixtures)
        position[index["hyper"]] = self.hyperparameters(values)
        if self.direct:
            position[: raw.size] = (values["A"] @ target.to_white.T).ravel()
            position[index["xi"]] = -np.log(values["innovation_scale"])
            return position
        position[index["U"]] = np.linalg.inv(raw[:, :m]).T
        position[index["H"]] = np.linalg.solve(raw[:, :m], raw[:, m:])
        with np.errstate(invalid="ignore"):
            log_sd = 0.5 * np.log(self.split(position, target).variance)
        excess = -np.log(values["innovation_scale"]) - log_sd + target.frame[1]
        position[index["xi"]] = excess / target.frame_sd[1]
        return position

    def split(self, position: np.ndarray, target: ExactTarget) -> Projection:
        sigma = position[self.index["s"]] * target.priors.noise.unit
        return project(target, *raw_unmixing(position, target), sigma)
