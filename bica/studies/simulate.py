"""Mixtures whose sources and mixing matrix are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import ortho_group

from bica.arguments import check_count
from bica.studies.laws import BACH_JORDAN, LAWS
from bica.studies.series import RECIPES

# A density's name, or a function of (rows, rng) that draws a series of mean 0 and variance 1.
Source = str | Callable[[int, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Mixture:
    """Simulated data, ``X = sources @ mixing.T + noise * standard normal``.

    Attributes
    ----------
    X : ndarray of shape (rows, channels)
    sources : ndarray of shape (rows, sources)
        Standardised by their population mean and sd.
    mixing : ndarray of shape (channels, sources)
        For those unit-variance sources.
    noise : float or ndarray of shape (channels,)
        The noise sd.
    source_sd : ndarray of shape (sources,)
        Each source's sd before it was standardised.
    """

    X: np.ndarray
    sources: np.ndarray
    mixing: np.ndarray
    noise: float | np.ndarray
    source_sd: np.ndarray

    @property
    def raw_mixing(self) -> np.ndarray:
        """The mixing of the unstandardised sources, which the thesis's Amari error takes."""
        return self.mixing / self.source_sd


@dataclass(frozen=True)
class Case:
    """A recipe for mixtures. `mixing` is a matrix, a function that draws one, or None."""

    sources: Sequence[Source]
    mixing: ArrayLike | Callable[[np.random.Generator], np.ndarray] | None = None
    channels: int | None = None
    rows: int = 1000
    noise: float = 0.0
    mixes_raw_sources: bool = False


def _well_conditioned(rng: np.random.Generator) -> np.ndarray:
    left, right = ortho_group.rvs(2, size=2, random_state=rng)
    return left * rng.uniform(1, 2, size=2) @ right


def _thesis_case(*sources: str, noise: float = 0.0) -> Case:
    # Section 4.3 prints these for X = S A, one source a row.
    printed = {
        2: [[0.75, 0.25], [0.5, -0.5]],
        3: [[1, 1, 1], [1, 0.75**0.5, 0.5], [0.1, -0.5, 0.75**0.5]],
    }
    return Case(sources, np.array(printed[len(sources)]).T, noise=noise, mixes_raw_sources=True)


CASES = {
    "thesis": _thesis_case("gamma4", "bimodal", noise=0.05),
    "oblique": Case(["exponential", "uniform"], [[1, 0.5], [0.6, 1]], noise=0.3),
    "tall": Case(["gamma4", "laplace", "bimodal"], channels=8, noise=0.7),
    "eeg": Case(8 * ["laplace", "gamma4", "uniform", "bimodal"], rows=30_000),
    "I(a)": _thesis_case("gamma4", "gamma2"),
    "I(b)": _thesis_case("weibull1", "weibull2"),
    "I(c)": _thesis_case("gamma4", "bimodal"),
    "II(a)": _thesis_case("gamma4", "gamma2", "weibull2"),
    "II(b)": _thesis_case("gamma4", "gamma2", "bimodal"),
    "II(c)": _thesis_case("gamma4", "bimodal", "trimodal"),
    **{name: Case([name, name], _well_conditioned) for name in BACH_JORDAN},
    **{name: Case(**recipe) for name, recipe in RECIPES.items()},
}


def simulate(
    case: str | Sequence[Source] = "thesis",
    *,
    rows: int | None = None,
    noise: ArrayLike | None = None,
    channels: int | None = None,
    mixing: ArrayLike | None = None,
    random_state: int | np.random.SeedSequence | np.random.Generator | None = None,
) -> Mixture:
    """Draw a mixture of independent sources.

    Parameters
    ----------
    case : str or list
        A named case: "thesis" (section 5.1.3 of Eloyan 2010), "I(a)" to "II(c)" (section 4.3),
        "oblique", "tall", "eeg", or "bach-jordan-a" to "bach-jordan-r"; or one of those
        that `bica.studies.nonstationary.simulate_blocks` lists. Or a list of sources,
        each the name of a density in `bica.studies.laws.LAWS`, or a function of ``(rows, rng)``
        that draws a series of mean 0 and variance 1.
    rows : int, optional
        By default 1000, or 30,000 for "eeg".
    noise : float or array of shape (channels,), optional
        The sd of the Gaussian noise. By default the case's own, or 0 for a list.
    channels : int, optional
        Mix into this many channels by a standard normal matrix. A list is by default mixed
        that way into one channel for each source.
    mixing : array of shape (channels, sources), optional
        Mix the unit-variance sources by this matrix.
    random_state : int, SeedSequence or Generator, optional

    Returns
    -------
    Mixture

    Examples
    --------
    >>> simulate(["laplace", "uniform"], channels=8, noise=0.3).X.shape
    (1000, 8)
    """
    if isinstance(case, str) and case not in CASES:
        raise ValueError(f"Unknown case {case!r}. Give a list of densities or one of {[*CASES]}.")
    recipe = CASES[case] if isinstance(case, str) else Case(case)
    rows = recipe.rows if rows is None else rows
    check_count("rows", rows)
    if len(recipe.sources) == 0:
        raise ValueError("The list of sources is empty. Name at least one density.")

    rng = np.random.default_rng(random_state)
    series, sds = zip(*(_draw_source(source, rows, rng) for source in recipe.sources), strict=True)
    sources, source_sd = np.column_stack(series), np.array(sds)
    if mixing is not None or channels is not None:
        recipe = Case(recipe.sources, mixing, channels, noise=recipe.noise)
    matrix = _draw_mixing(recipe, rng)
    if recipe.mixes_raw_sources:
        matrix = matrix * source_sd

    sd = np.asarray(recipe.noise if noise is None else noise, dtype=float)
    if sd.shape not in [(), (len(matrix),)] or not np.all(np.isfinite(sd) & (sd >= 0)):
        raise ValueError(
            f"noise must be an sd of 0 or more, or one for each of the {len(matrix)} channels, "
            f"not {noise!r}."
        )
    X = sources @ matrix.T + sd * rng.standard_normal((rows, len(matrix)))
    return Mixture(X, sources, matrix, sd if sd.ndim else float(sd), source_sd)


def _draw_source(source: Source, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """A standardised series, and the sd that was divided out."""
    if callable(source):
        return source(rows, rng), 1.0
    if source not in LAWS:
        raise ValueError(f"Unknown density {source!r}. Choose from {[*LAWS]}.")
    law = LAWS[source]
    return (law.sample(rows, rng) - law.mean) / law.sd, law.sd


def _draw_mixing(recipe: Case, rng: np.random.Generator) -> np.ndarray:
    count, channels = len(recipe.sources), recipe.channels
    check_count("channels", channels, also=[None])
    if (channels or count) < count:
        raise ValueError(f"channels must be at least {count}, one for each source.")
    if recipe.mixing is None:
        return rng.standard_normal((channels or count, count))
    matrix = np.array(recipe.mixing(rng) if callable(recipe.mixing) else recipe.mixing, dtype=float)
    if matrix.ndim != 2 or matrix.shape != (channels or len(matrix), count):
        raise ValueError(
            f"mixing has shape {matrix.shape}. It needs a row for each channel and a column for "
            f"each of the {count} sources."
        )
    return matrix
