"""L-BFGS for steps of the form M <- (I + E) M, as in Picard (Ablin, Cardoso and Gramfort 2018).

For independent sources the Hessian in E has a 2 x 2 block for each pair of sources. L-BFGS starts
from that, and learns the rest from the last few steps.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

_REMEMBERED_STEPS = 10  # the default of SciPy's L-BFGS-B


class LBFGS:
    def __init__(self) -> None:
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_REMEMBERED_STEPS)

    def remember(self, step: np.ndarray, change: np.ndarray) -> None:
        """`change` is the gradient's over that step. Only positive curvature is kept."""
        if np.vdot(step, change) > 0:
            self.history.append((step, change))

    def step(self, gradient: np.ndarray, newton: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The step downhill, by Nocedal's two loops. `newton` solves with the first Hessian."""
        shares = []
        for step, change in reversed(self.history):
            shares.append(np.vdot(step, gradient) / np.vdot(step, change))
            gradient = gradient - shares[-1] * change
        direction = newton(gradient)
        for step, change in self.history:
            direction += (shares.pop() - np.vdot(change, direction) / np.vdot(step, change)) * step
        return -direction


def solve_pairs(own: np.ndarray, cross: np.ndarray | float, gradient: np.ndarray) -> np.ndarray:
    """Solve [[own_ij, cross_ij], [cross_ij, own_ji]] (E_ij, E_ji) = (gradient_ij, gradient_ji)."""
    return (own.T * gradient - cross * gradient.T) / (own * own.T - cross**2)
