"""Checks that pairs of `bica fit` runs which finish together lose no fit, and that SIGTERM keeps
the draws. Run as: python benchmarks/simultaneous_runs.py [PAIRS]
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np

import bica
from bica.cli import main

COMMAND = ["fit", "x.csv", "--sources", "2", "--tune", "10", "--chains", "1", "--quiet"]


def worker(side, pairs, barrier):
    """Runs the command once for each pair, and leaves the sampler together with the other side."""
    fit = bica.BICA.fit

    def fit_and_wait(self, X):
        fit(self, X)
        barrier.wait(600)
        return self

    bica.BICA.fit = fit_and_wait
    for pair in range(pairs):
        named = ["--out", "x.nc"] * (pair % 2)
        with chdir(str(pair)), open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            assert main([*COMMAND, "--draws", "10", "--seed", str(side), *named]) == 0


def lost_fits(pairs, X):
    for pair in range(pairs):
        Path(str(pair)).mkdir()
        np.savetxt(f"{pair}/x.csv", X)
    barrier = multiprocessing.Barrier(2)
    sides = [multiprocessing.Process(target=worker, args=(x, pairs, barrier)) for x in range(2)]
    for side in sides:
        side.start()
    for side in sides:
        side.join()
    seeds = (
        {bica.load(path).random_state for path in Path(str(pair)).glob("*.nc")}
        for pair in range(pairs)
    )
    return sum(2 - len(found) for found in seeds)


def terminated_draws(X):
    np.savetxt("x.csv", X)
    command = [sys.executable, "-m", "bica", *COMMAND, "--draws", "10000000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        time.sleep(30)  # long enough to load PyMC and the kernels, which the pairs have compiled
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    return bica.load("x.nc").posterior_.sizes["draw"]


if __name__ == "__main__":
    pairs, X = int(sys.argv[1]) if sys.argv[1:] else 20, bica.simulate(rows=200, random_state=0).X
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(f"{pairs} pairs of runs lost {(lost := lost_fits(pairs, X))} fits.")
        print(f"SIGTERM kept {terminated_draws(X):,} draws.")
    sys.exit(bool(lost))
