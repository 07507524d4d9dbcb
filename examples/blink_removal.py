"""Remove eye blinks from an EEG recording, through MNE.

The recording is EEGLAB's tutorial data: eeglab_data.set and eeglab_data.fdt, in the sample_data
folder of https://github.com/sccn/eeglab.
"""

import argparse

import matplotlib.pyplot as plt
import mne
import numpy as np

import bica

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="eeglab_data.set")
parser.add_argument("--quick", action="store_true", help="use MICA: seconds, but with no band")
parser.add_argument("--figure", help="an image file to write, such as blink.png")
options = parser.parse_args()
mne.set_log_level("warning")

raw = mne.io.read_raw_eeglab(options.path, preload=True).filter(1, None)
fit = (bica.MICA if options.quick else bica.BICA)(random_state=0).fit(raw)
ica = bica.to_mne(fit)
blink = int(np.abs(ica.score_sources(raw, target="FPz", l_freq=1, h_freq=10)).argmax())
cleaned = ica.apply(raw.copy(), exclude=[blink])

before, after = (recording.get_data("FPz", units="uV")[0] for recording in (raw, cleaned))
peaks = mne.preprocessing.peak_finder(before, thresh=150)[0]
peaks = peaks[before[peaks] > 150]
verdict = "" if options.quick else f" ({fit.verdicts_['verdict'][blink]})"
print(f"The blink is source {blink}{verdict}. At its {len(peaks)} peaks over 150 uV, FPz averages")
print(f"{before[peaks].mean():.0f} uV before its removal and {after[peaks].mean():.0f} uV after.")

if options.figure:
    _, (scalp, trace) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=[1, 3], layout="tight")
    ica.plot_components(blink, axes=scalp, show=False)
    near = np.abs(raw.times - raw.times[before.argmax()]) < 1.5
    trace.plot(raw.times[near], before[near], color="grey", label="recorded")
    trace.plot(raw.times[near], after[near], label="cleaned")
    if not options.quick:
        band = (end.get_data("FPz", units="uV")[0, near] for end in fit.remove(raw, [blink])[1:])
        trace.fill_between(raw.times[near], *band, alpha=0.3, label="90% band")
    trace.set(xlabel="seconds", ylabel="FPz (µV)")
    trace.legend(frameon=False)
    plt.savefig(options.figure)
