"""What the benchmarks share: AMICA, a clock for fits and a recording."""

import os
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits


def amica(n_components=None, random_state=0):
    """An unfitted AMICA from `amica-python`, at its defaults but silent and on one thread."""
    import torch
    from amica import AMICA

    torch.set_num_threads(1)
    return AMICA(n_components, random_state=random_state, verbose=0)


class Jamica:
    """The fastest AMICA, `jamica`, at its defaults."""

    def fit(self, X):
        import jamica

        whitener, unmixing, _ = jamica.amica(X.T, whiten=True, random_state=0)
        self.components_ = unmixing @ whitener
        self.mixing_ = np.linalg.inv(self.components_)
        return self


def timed_fit(estimator, X):
    """Fit on one thread, and return the estimator and the CPU seconds that it took."""
    with threadpool_limits(1):
        start = time.process_time()
        estimator.fit(X)
        return estimator, time.process_time() - start


def run_amica(X, n_components=None, random_state=0):
    """AMICA's mixing matrix (channels, sources) for X, and the CPU seconds of its fit."""
    fitted, seconds = timed_fit(amica(n_components, random_state), X)
    return fitted.mixing_, seconds


def eeglab_recording():
    """EEGLAB's sample recording, (rows, channels), after a 1 Hz high-pass."""
    import mne

    path = Path(os.environ.get("BICA_DATA", ".")) / "eeglab_data.set"
    raw = mne.io.read_raw_eeglab(path, preload=True, verbose=False)
    return raw.filter(1, None, verbose=False).get_data().T
