"""Regressors in the mean: x = mean + covariates @ coefficients + s A + noise."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bica.data.tables import as_table
from bica.data.wording import listed
from bica.gaps.within_rows import gaussian_completion

_NO_VARIANCE = 1e-10  # a share of a column's own, below which only rounding is left


@dataclass(frozen=True)
class Regression:
    """The covariates are fitted through a `design`, whose columns are their combinations with mean
    0, variance 1 and no correlation. The design's coefficients are called effects."""

    names: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray  # (covariate, column of the design)
    effects: np.ndarray  # (column, channel), by least squares
    effect_sd: np.ndarray  # of their prior: each channel's own, which no effect can exceed

    @classmethod
    def fit(cls, covariates: pd.DataFrame, values: np.ndarray, channels: list[str]) -> Self:
        (rows, p), names, given = covariates.shape, covariates.columns, covariates.to_numpy()
        if rows < p + len(channels) + 2:
            raise ValueError(
                f"{p:,} covariates leave too little of the {rows:,} rows to fit. Use fewer."
            )
        centre = given.mean(axis=0)
        if (redundant := _redundant(np.atleast_2d(np.cov(given.T)), np.ptp(given, axis=0))).any():
            raise ValueError(
                f"These covariates are constant, or follow from the earlier ones: "
                f"{listed(names[redundant])}. Leave them out: the model has its own intercept."
            )
        sd = given.std(axis=0)
        whitener = np.linalg.inv(np.linalg.qr((given - centre) / sd / rows**0.5, mode="r"))
        design = (given - centre) / sd @ whitener
        covariance = gaussian_completion(np.hstack([design, values]))[2]
        if (explained := _redundant(covariance, np.ones(len(covariance)))[p:]).any():
            raise ValueError(
                f"The covariates leave nothing of {listed(np.array(channels)[explained])} to "
                "separate. Leave out those channels, or the covariates that repeat them."
            )
        spread = np.diag(covariance)[p:] ** 0.5
        return cls(np.array(names, str), centre, whitener / sd[:, None], covariance[:p, p:], spread)

    def design(self, covariates: np.ndarray) -> np.ndarray:
        return (covariates - self.centre) @ self.whitener


def _redundant(covariance: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Marks the columns that the earlier ones explain, and those that have no range."""
    sd = np.where(ranges > 0, np.diag(covariance) ** 0.5, np.inf)
    padded = covariance / np.outer(sd, sd) + 0.01 * _NO_VARIANCE * np.eye(len(sd))
    return np.diag(np.linalg.cholesky(padded)) ** 2 < _NO_VARIANCE


def covariate_table(covariates: Any, rows: int, names: Any = None) -> pd.DataFrame:
    """A user's covariates for that many rows. Given the fitted `names`, it has those columns."""
    if np.ndim(covariates) == 1:
        covariates = pd.DataFrame(covariates)
    try:
        table = as_table(covariates, None if names is None else list(names))
    except ValueError as error:
        raise ValueError(f"In the covariates: {error}") from error
    if len(table.values) != rows:
        raise ValueError(
            f"The covariates have {len(table.values):,} rows and the data {rows:,}. Give one row "
            "of covariates for each row of the data, in the same order."
        )
    if names is not None and len(table.names) != len(names):
        raise ValueError(f"The fit has {len(names)} covariates, not {len(table.names)}.")
    own = table.names if table.named else [f"z{at}" for at in range(len(table.names))]
    return pd.DataFrame(table.values, columns=own if names is None else names)
