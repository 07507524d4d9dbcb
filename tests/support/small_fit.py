"""One short fit of an awkward table, shared by the tests of the command line and the figures."""

import warnings
from functools import cache

import matplotlib
import numpy as np
import pandas as pd

import bica

matplotlib.use("agg")

NAMES = ["<script>alert(1)</script>", "=1+1", r"$\nonsense^$", "flat"]
EMPTY_ROW = 7


def small_table():
    mixture = bica.simulate(
        ["gamma2", "bimodal"],
        mixing=[[1, 0.5], [-0.5, 1], [0.7, 0.7], [0, 0]],
        noise=[0.2, 0.2, 0.2, 0],
        rows=300,
        random_state=0,
    )
    days, hours = [f"day {day}" for day in range(15)], [f"{hour}h $_$" for hour in range(20)]
    index = pd.MultiIndex.from_product([days, hours], names=["<b>day", "hour"])
    table = pd.DataFrame(mixture.X, index, NAMES)
    table.iloc[EMPTY_ROW] = np.nan
    return table


@cache
def small_fit():
    fit = bica.BICA(2, draws=40, tune=60, chains=2, n_jobs=1, random_state=0, progressbar=False)
    with warnings.catch_warnings(action="ignore"):
        return fit.fit(small_table())
