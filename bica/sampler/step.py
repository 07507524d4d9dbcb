"""The tuned sampler as a PyMC step method."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state

from bica.model.graph import ICAModel
from bica.pilot.labels import match_labels
from bica.sampler.adaptation import default_tune
from bica.sampler.hmc import STATISTICS
from bica.sampler.run import new_chain, read_model

Point = dict[str, np.ndarray]


@dataclass_state
class _StepState(StepMethodState):
    started: bool


class ICAStep(BlockedStep):
    """Moves every free variable of a model from `build_model`: `pm.sample(step=ICAStep())`.

    A chain disperses its start and warms up within its first step, so PyMC's `tune` may be 0.
    `bica.sample` runs the same chains without PyMC's cost for each draw, stores no S, aligns the
    draws and stops when they suffice.
    """

    name = "ica"
    stats_dtypes_shapes: Any = {name: (kind, []) for name, kind in STATISTICS.items()}  # noqa: RUF012
    _state_class = _StepState

    def __init__(
        self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None, **_: Any
    ) -> None:
        self.model = pm.modelcontext(model)
        if isinstance(self.model, ICAModel):  # before PyMC reads the model's variables
            match_labels(self.model)
        self.vars = self.model.value_vars
        self.rng = np.random.default_rng(rng)
        self.started = False
        self._unconstrain = unconstrainer(self.model)

    def step(self, point: Point) -> tuple[Point, list[Any]]:
        if not self.started:
            problem = read_model(self.model)
            self._chain = new_chain(problem, self.rng, int(self.rng.integers(2**31)))
            list(self._chain.warm_up(default_tune(problem.large)))
            self.started = True
        chain = self._chain
        sweep = chain.sweep(1)
        drawn = chain.problem.parameters(sweep.draws[0])
        drawn |= chain.latent_variables(drawn)
        drawn["theta"] = np.maximum(drawn["theta"], np.finfo(float).tiny)
        moved = self._unconstrain(drawn)
        statistics = zip(STATISTICS.items(), sweep.statistics[0], strict=True)
        return {**point, **moved}, [{name: kind(value) for (name, kind), value in statistics}]


def unconstrainer(model: pm.Model) -> Callable[[Point], Point]:
    """A function from the values of the model's free variables to PyMC's point."""
    free = model.free_RVs
    inputs = [variable.type() for variable in free]
    transforms = [model.rvs_to_transforms[variable] for variable in free]
    outputs = [
        value if transform is None else transform.forward(value, *variable.owner.inputs)
        for variable, value, transform in zip(free, inputs, transforms, strict=True)
    ]
    constrained = dict(zip(free, inputs, strict=True))
    outputs = pm.logprob.utils.replace_rvs_by_values(outputs, rvs_to_values=constrained)
    function = pm.compile(inputs, outputs, mode="FAST_COMPILE")
    names = [model.rvs_to_values[variable].name for variable in free]
    return lambda drawn: dict(zip(names, function(*(drawn[v.name] for v in free)), strict=True))
