"""Mixtures that change between blocks or are correlated in time, with their block labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bica.arguments import check_choice
from bica.data.blocks import block_labels
from bica.studies.series import BLOCKS, RECIPES
from bica.studies.simulate import Mixture, simulate


@dataclass(frozen=True)
class BlockMixture(Mixture):
    """A `Mixture` with `blocks`, the block of each row."""

    blocks: np.ndarray


def simulate_blocks(
    case: str,
    *,
    rows: int | None = None,
    noise: ArrayLike | None = None,
    random_state: int | np.random.SeedSequence | np.random.Generator | None = None,
) -> BlockMixture:
    """Draw a mixture in eight equal blocks.

    Parameters
    ----------
    case : str
        "changing-variance" or "changing-shape": 3 sources and 2000 rows. "changing-oblique": 2
        Gaussian sources of changing variance, with a noise sd of 30% of the signal's.
        "autoregressive": Gaussian AR(1) sources with coefficients 0.9, 0.5 and 0.1, 5000 rows.
        "serial-laplace": 3 AR(0.9) series with Laplace marginals, 5000 rows.
    rows, noise, random_state
        As for `simulate`.
    """
    check_choice("case", case, RECIPES)
    mixture = simulate(case, rows=rows, noise=noise, random_state=random_state)
    return BlockMixture(**vars(mixture), blocks=block_labels(BLOCKS, None, len(mixture.X))[0])
