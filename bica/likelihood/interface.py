"""What both likelihoods take from the model's priors, and what they give to the sampler."""

from collections.abc import Callable
from typing import NamedTuple

from bica.matrices import Floats

# (A, mean, sigma, theta, smoothing, hyperparameters, constants) to the log prior, its gradient
# in the first six, then the constrained hyperparameters, end to end.
LogPrior = Callable[[tuple[Floats, ...]], tuple[Floats]]


class State(NamedTuple):
    log_density: float
    gradient: Floats
    draw: Floats  # the model's own parameters, end to end
