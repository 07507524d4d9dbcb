"""Find a foetus's heartbeat in eight electrodes on its mother's skin.

The recording is "Cutaneous potential recordings of a pregnant woman", contributed by Lieven De
Lathauwer to DaISy, the Database for the Identification of Systems (KU Leuven).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import find_peaks

import bica
from bica.data.readers import read_table

RATE = 250  # hertz; the time column of some copies implies 500


def rhythm(source):
    """The beats a minute, from 60 to 200, at which the source's energy repeats, if it does."""
    energy = pd.Series(source**2).rolling(RATE // 10).mean()
    correlation = np.array([energy.autocorr(lag) for lag in range(RATE + 1)])
    lags = find_peaks(correlation, height=0.3, prominence=0.2)[0]
    lags = lags[lags >= RATE * 60 / 200]
    if not len(lags):
        return {}
    # Twice the period repeats about as well as the period, so take the first high peak.
    period = lags[correlation[lags] >= 0.8 * correlation[lags].max()][0]
    return {"beats_a_minute": 60 * RATE / period, "regularity": correlation[period]}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="foetal_ecg.dat")
parser.add_argument("--draws", type=int, help="in each chain; by default until they converge")
parser.add_argument("--figure", help="an image file to write, such as heartbeats.png")
options = parser.parse_args()

electrodes = read_table(options.path).frame
electrodes.index = pd.Index(np.arange(len(electrodes)) / RATE, name="seconds")
fit = bica.BICA(draws=options.draws, random_state=0).fit(electrodes)
print(*fit.summary().verdict, sep="\n")

rhythms = pd.DataFrame(map(rhythm, fit.transform(electrodes).T)).join(
    fit.verdicts_[["verdict", "group"]]
)
print(rhythms.round(2))
foetus = rhythms.query("beats_a_minute > 110")["regularity"].idxmax()
group = fit.verdicts_["group"]
mother = group.index[group == group[fit.verdicts_["variance_share"].idxmax()]].tolist()
print(f"The foetal heartbeat is source {foetus}, and the mother's is the group {mother}.")

if options.figure:
    seconds, abdominal = slice(0, 5), electrodes.columns[0]
    cleaned = fit.remove(electrodes, mother)[0].loc[seconds, abdominal]
    figure, (before, after) = plt.subplots(
        2, sharex=True, sharey=True, figsize=(8, 4), layout="constrained"
    )
    before.plot(electrodes.loc[seconds, abdominal], linewidth=0.8)
    after.plot(cleaned, linewidth=0.8)
    before.set_title("An abdominal electrode")
    after.set(title="Without the mother's group", xlabel="seconds")
    figure.savefig(options.figure, dpi=100)
