"""The sources that several EEG recordings share, with a page of their maps.

    python examples/group_eeg.py S001R03.edf S002R03.edf S003R03.edf ...

The manual uses PhysioNet's EEG Motor Movement/Imagery Dataset, which
`mne.datasets.eegbci.load_data` downloads. Run it again to resume a stopped fit.
"""

import sys
from functools import partial
from pathlib import Path

import bica
from bica.data.readers import read_table
from bica.group.report import write_group_report


def prepared(path):
    return read_table(path, high_pass=1, average_reference=True).recording


recordings = {Path(path).stem: partial(prepared, path) for path in sys.argv[1:]}
group = bica.GroupBICA(10, max_draws=100, folder="group-work", random_state=0).fit(recordings)
print(group.summary())
write_group_report(group, "group.html")

# The commonest source, which is usually the blink, is removed wherever it is present.
for name, fit, labels in zip(recordings, group.fits_, group.labels_, strict=True):
    if fit is not None and len(labels) and labels[0] >= 0:
        cleaned = bica.to_mne(fit).apply(recordings[name](), exclude=[labels[0]], verbose="error")
        print(f"{name}: sd {1e6 * cleaned.get_data('eeg').std():.1f} µV without source 0")
