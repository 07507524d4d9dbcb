"""The model with memory, or without noise, as the arrays that its kernels work on."""

import numpy as np
import pymc as pm

from bica.likelihood.exact.target import ExactTarget, Projection, project
from bica.likelihood.problem import Problem
from bica.model.memory import ExactConstants, RowOrder
from bica.model.mixtures import innovation_densities
from bica.pilot.noise import group_scale


class ExactProblem(Problem):
    def __init__(self, model: pm.Model) -> None:
        super().__init__(model)
        pilot, table = self.pilot, self.record.table
        self.constants = constants = ExactConstants.stored(self.data)
        (m, K), n, lags = constants.raw_knots.shape, len(pilot.centre), pilot.filters.shape[2]
        self.order = RowOrder(constants.row_stretch, self.block, lags)
        self.missing = np.isnan(table.values)
        self.deviations = table.completed - pilot.centre
        self.white = (constants.to_white @ self.deviations.T).astype(np.float32)

        self.noise = None if self.core[2] is None else self.core[2].name
        groups = self.data["noise_group"] if self.noise else np.zeros(0)
        unit = group_scale(pilot.scale, groups) if self.noise else np.zeros(0)
        seen = {
            name: np.array(model.rvs_to_values[model[name]].data, float)
            for name in {"frame", "level", "outside"} & model.named_vars.keys()
        }
        self.target = ExactTarget(
            origin=np.eye(m),
            to_white=np.ascontiguousarray(constants.to_white),
            basis=np.ascontiguousarray(np.linalg.inv(constants.to_white).T),
            centre=pilot.centre,
            covariance=np.ascontiguousarray(constants.white_covariance),
            noise_group=groups.astype(np.int64),
            noise_unit=unit,
            filter_precision=constants.filter_sd**-2,
            log_scale_precision=self.record.hyper.innovation_scale_sd**-2.0,
            densities=self.mixtures,
            heights=constants.heights,
            frame=seen["frame"],
            frame_sd=constants.frame_sd,
            level=seen["level"],
            level_sd=constants.level_sd,
            outside=seen.get("outside", np.zeros((m, n - m))),
            outside_precision=np.ascontiguousarray(constants.outside_sd**-2 * ("outside" in seen)),
            leftover_filter=constants.leftover_filter,
            leftover_precision=constants.leftover_map.T @ constants.leftover_map,
            opening_weight=float(constants.opening_weight),
            constants=self.prior.constants,
        )
        self.basis = self.target.basis
        coordinates = {"U": (m, m), "H": (m, n - m), "xi": (m,), "zeta": (n,), "s": unit.shape}
        drawn: dict[str, tuple[int, ...]] = {"A": (m, n), "mean": (n,)}
        drawn |= {self.noise: unit.shape[: self.core[2].ndim]} if self.noise else {}
        drawn |= {"theta": (m, K), **({"filter": (m, lags)} if lags else {})}
        self._lay_out(
            coordinates | {"phi": (m, lags), "r": (m, K)}, drawn | {"innovation_scale": (m,)}
        )

    def memory(self, chains: int, threads: int) -> float:
        m, n = self.pilot.mixing.shape
        latent = bool(self.noise) or self.missing.any()
        return (
            4 * self.count * (chains * (m + 3 * n * latent) + threads * (2 * m + 10 * n * latent))
        )

    def derived(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        raw = self.constants.raw_knots, self.constants.raw_bandwidth
        scale, blocks = parameters["innovation_scale"], self._blocks(parameters)
        densities = innovation_densities(parameters["theta"], *raw, scale, blocks)
        return densities | self._grouped_noise(parameters)

    def start(self, search: int) -> np.ndarray:
        """The position at which that search ended, for an `origin` of the identity."""
        initial, constants = self.model.rvs_to_initial_values, self.constants
        values = {v.name: np.asarray(initial[v], float) for v in self.core if v is not None}
        values["A"] = np.linalg.solve(self.pilot.searches[search].T, values["A"])
        values["theta"], values["filter"] = (
            constants.start_theta[search],
            self.pilot.filters[search],
        )
        values["innovation_scale"] = constants.start_scale[search]
        position = self.position(values, self.prior.start)
        position[self.index["xi"]] = (
            self.target.frame[1] / self.target.frame_sd[1]
        )  # variances of 1
        return position

    def position(self, values: dict[str, np.ndarray], hyper: np.ndarray) -> np.ndarray:
        """The position at which the model's variables take those values, likewise."""
        target, index, m = self.target, self.index, self.sources
        raw = values["innovation_scale"][:, None] * values["A"] @ target.to_white.T
        position = np.zeros(self.size)
        position[index["U"]] = np.linalg.inv(raw[:, :m]).T
        position[index["H"]] = np.linalg.solve(raw[:, :m], raw[:, m:])
        level = target.to_white @ (values["mean"] - target.centre)
        position[index["zeta"]] = (level - target.level) / target.level_sd
        if self.noise:
            position[index["s"]] = values[self.noise] / target.noise_unit
        position[index["phi"]] = values.get("filter", 0)
        position[index["r"]] = self._weight_roots(values["theta"])
        position[index["hyper"]] = hyper
        with np.errstate(invalid="ignore"):
            log_sd = 0.5 * np.log(self.split(position, target).variance)
        excess = -np.log(values["innovation_scale"]) - log_sd + target.frame[1]
        position[index["xi"]] = excess / target.frame_sd[1]
        return position

    def split(self, position: np.ndarray, target: ExactTarget) -> Projection:
        U, H, s = (position[self.index[name]] for name in "UHs")
        return project(target, U @ target.origin, H, s * target.noise_unit)
