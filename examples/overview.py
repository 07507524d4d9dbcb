"""The README's picture: three simulated signals, recovered from five noisy channels."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal, stats

import bica

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--figure", default="overview.png", help="the image file to write")
options = parser.parse_args()


def square(rows, rng):
    return signal.square(np.arange(rows) / 5.3)


def sawtooth(rows, rng):
    return stats.zscore(signal.sawtooth(np.arange(rows) / 3.7))


def pulses(rows, rng):
    return stats.zscore(np.convolve(rng.random(rows) < 0.04, [0.5, 1, 0.5], "same"))


mixture = bica.simulate(
    [square, sawtooth, pulses], channels=5, noise=0.3, rows=3000, random_state=0
)
fit = bica.BICA(3, random_state=0).fit(mixture.X)
shown = slice(120)

figure = plt.figure(figsize=(10, 3.6), layout="constrained")
left, middle, right = figure.subfigures(1, 3, width_ratios=[3, 5, 2.2])
left.suptitle("Five noisy channels")
channels = left.subplots()
channels.plot(stats.zscore(mixture.X)[shown] + 5 * np.arange(5), color="dimgrey", linewidth=0.8)
channels.set(yticks=[], xlabel="row")

middle.suptitle("Three sources, with 90% bands")
axes = bica.plots.sources(fit, rows=shown, ax=middle.subplots(3, sharex=True))
axes[0].set_title("", loc="right")

right.suptitle("Their densities")
for axis in bica.plots.densities(fit, ax=right.subplots(3)):
    axis.set(title="", xlabel="", ylabel="", yticks=[])
    axis.legend([]).remove()
for axis in figure.axes:
    axis.spines[["top", "right"]].set_visible(False)
figure.savefig(options.figure, dpi=110)
print(*fit.summary().verdict, sep="\n")
