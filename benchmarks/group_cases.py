"""Simulated recordings whose population is known."""

from typing import NamedTuple

import numpy as np

import bica

SHAPES = ("laplace", "uniform", "exponential", "bimodal")


class Cohort(NamedTuple):
    recordings: list[np.ndarray]
    population: np.ndarray  # (channel, source); each map's entries have a mean square of 1
    mixings: np.ndarray  # (recording, channel, source)
    present: np.ndarray  # (recording, source)


def cohort(
    seed,
    *,
    count=10,
    rows=500,
    sources=3,
    channels=6,
    noise=0.3,
    spread=0.15,
    half=False,
    related=True,
    shapes=SHAPES,
):
    """With `half`, the last source is in every other recording only."""
    rng = np.random.default_rng(seed)

    def maps():
        while np.linalg.cond(found := rng.standard_normal((channels, sources))) > 4:
            pass
        return found / np.sqrt((found**2).mean(axis=0))

    population = maps()
    mixings = population + spread * rng.standard_normal((count, channels, sources))
    mixings = mixings if related else np.array([maps() for _ in range(count)])
    present = np.ones((count, sources), bool)
    present[1::2, -1] = not half
    options = {"rows": rows, "noise": noise, "random_state": rng}
    recordings = [
        bica.simulate(shapes[:sources], mixing=mixing * here, **options).X
        for mixing, here in zip(mixings, present, strict=True)
    ]
    return Cohort(recordings, population, mixings, present)
