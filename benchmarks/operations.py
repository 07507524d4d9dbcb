"""Time and peak memory of every public operation, through Python and the command line.

    python benchmarks/operations.py [small] [large] [eeg] [tenfold] [long]

"small" is 3 sources in 5 channels and 3000 rows, and "large" 12 in 20 and 30,000. "tenfold" gives
the small case ten times its rows. "eeg" reads the EEGLAB recording from BICA_DATA,
and "long" fits 64 channels by 800,000 rows. Times are CPU seconds. Needs the `benchmark` extra.
"""

import io
import os
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import warnings
from contextlib import suppress
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
from peers import eeglab_recording
from sklearn.decomposition import FactorAnalysis, FastICA
from threadpoolctl import threadpool_limits

import bica
from bica.data.readers import read_table
from bica.posterior.labels import align
from bica.report import write_report

SEED = 8128
LAWS = ["exponential", "bach-jordan-m", "laplace"]
SIZES = {"small": (3, 5, 3000), "large": (12, 20, 30_000)}
# Options are compared at one length of run, since a default run's depends on the data's luck.
FIXED = {"draws": 100, "chains": 2}


def measure(job, process=None):
    """The job's result, its CPU seconds, and the most megabytes that it added to a process."""
    process, done = process or psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        with suppress(psutil.NoSuchProcess):
            while not done.wait(0.02):
                sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.process_time()
    try:
        return job(), time.process_time() - start, (max(sizes) - sizes[0]) / 1e6
    finally:
        done.set()


def show(name, job, peer_name="", peer=None):
    result, seconds, megabytes = measure(job)
    beside = f"   {peer_name} {measure(peer)[1]:.3f} s" if peer else ""
    print(f"  {name:34}{seconds:8.3f} s{megabytes:7.0f} MB{beside}", flush=True)
    return result


def command(name, *arguments, program=("-m", "bica")):
    child = psutil.Popen([sys.executable, *program, *arguments], stdout=subprocess.DEVNULL)
    (_, status, usage), _, megabytes = measure(lambda: os.wait4(child.pid, 0), child)
    if status:
        raise RuntimeError(f"{name} failed.")
    print(f"  {name:34}{usage.ru_utime + usage.ru_stime:8.2f} s{megabytes:7.0f} MB", flush=True)


def mixture(m, n, rows):
    return bica.simulate(m // 3 * LAWS, channels=n, rows=rows, noise=0.2, random_state=SEED).X


def with_gaps(X):
    return np.where(np.random.default_rng(SEED).random(X.shape) < 0.05, np.nan, X)


def posterior(X, m=None, **options):
    return bica.BICA(m, random_state=SEED, progressbar=False, **options).fit(X)


def drawn(plot):
    """Drawing is most of a figure's cost, and waits until it is shown or saved."""
    figure = np.ravel(plot())[0].figure
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def row_operations(fit, X):
    gappy = with_gaps(X)
    return {
        "transform": lambda: fit.transform(X),
        "score": lambda: fit.score(X),
        "source_interval": lambda: fit.source_interval(X),
        "impute, 5% of cells": lambda: fit.impute(gappy),
        "impute_interval": lambda: fit.impute_interval(gappy),
        "remove": lambda: fit.remove(X, [0]),
        "plots.sources": lambda: drawn(lambda: bica.plots.sources(fit, X)),
        "plots.densities": lambda: drawn(lambda: bica.plots.densities(fit, X)),
    }


def after_fit(fit, X):
    def unmixed():
        return (X - fit.mean_) @ fit.components_.T

    linear = {"transform": unmixed, "remove": lambda: X - unmixed()[:, :1] @ fit.mixing_.T[:1]}
    for name, job in row_operations(fit, X).items():
        show(name, job, "its linear form", linear.get(name))
    show("source_draws", lambda: fit.source_draws(X))
    show("with_log_likelihood", fit.with_log_likelihood)
    A = fit.idata_["posterior"]["A"].to_numpy()
    show("alignment of relabelled draws", lambda: align({"A": -A[:, :, ::-1]}, A[0, 0], 1))
    show("summary", fit.summary)
    show("save", lambda: fit.save("fit.nc"))
    show("load", lambda: bica.load("fit.nc"))
    for name in ("mixing", "reliability", "checks", "dependence", "traces"):
        show(f"plots.{name}", lambda name=name: drawn(lambda: getattr(bica.plots, name)(fit)))
    show("write_report", lambda: write_report(fit, "fit.html"))
    command("bica report", "report", "fit.nc", "--out", "fit.html")


def of_size(m, n, rows):
    X = mixture(m, n, rows)
    pd.DataFrame(X).add_prefix("channel ").to_csv("X.csv", index=False)
    np.save("X.npy", X)
    show("read CSV", lambda: read_table("X.csv"), "pandas", lambda: pd.read_csv("X.csv"))
    show("read NumPy", lambda: read_table("X.npy"), "NumPy", lambda: np.load("X.npy"))
    fastica = "FastICA", lambda: FastICA(m, random_state=0).fit(X)
    show("MICA.fit", lambda: bica.MICA(m, random_state=0).fit(X), *fastica)
    show("MixtureDensity.fit", lambda: bica.MixtureDensity().fit(X[:, :1]))
    for method in ("covariance", "fisher", "lagged"):
        estimator = bica.BlockICA(m, method=method)
        show(f"BlockICA.fit, {method}", lambda x=estimator: x.fit(X), *fastica)
    factors = "FactorAnalysis", lambda: FactorAnalysis(m).fit(X)
    show("build_model", lambda: bica.build_model(X, m, random_state=0))
    show('build_model, "auto"', lambda: bica.build_model(X, "auto", random_state=0), *factors)
    fit = show("BICA.fit, until it converges", lambda: posterior(X, m))
    show("BICA.fit, noise by channel", lambda: posterior(X, m, **FIXED))
    show("BICA.fit, shared noise", lambda: posterior(X, m, noise="shared", **FIXED))
    show("BICA.fit, LU prior", lambda: posterior(X, m, prior="lu", **FIXED))
    show("BICA.fit, 5% missing", lambda: posterior(with_gaps(X), m, **FIXED))
    show("BICA.fit, 6 blocks", lambda: posterior(X, m, blocks=6, **FIXED))
    after_fit(fit, X)
    fixed = [text for name, value in FIXED.items() for text in (f"--{name}", str(value))]
    command("bica --help", "--help")
    command("import pymc, for scale", program=("-c", "import pymc"))
    command("bica fit --method mica", "fit", "X.csv", "--method", "mica", "--csv", "tables")
    command("bica fit", "fit", "X.csv", "--quiet", *fixed)
    outputs = ["--csv", "tables", "--report", "fit.html"]
    command("bica fit --csv --report", "fit", "X.csv", "--quiet", *fixed, *outputs)


def cost(job):
    """CPU seconds, then the peak megabytes allocated in a second run: a process reuses memory."""
    seconds = measure(job)[1]
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def costs_at(X, m):
    np.savetxt("X.csv", X, delimiter=",")
    fit = posterior(X, m, **FIXED)
    jobs = row_operations(fit, X) | {
        "read CSV": lambda: read_table("X.csv"),
        "MICA.fit": lambda: bica.MICA(m, random_state=0).fit(X),
        "BlockICA.fit": lambda: bica.BlockICA(m).fit(X),
        "BICA.fit": lambda: posterior(X, m, **FIXED),
        "with_log_likelihood(20)": lambda: fit.with_log_likelihood(20),
        "save": lambda: fit.save("fit.nc"),
        "load and summary": lambda: bica.load("fit.nc").summary(),
        "write_report": lambda: write_report(fit, "fit.html"),
    }
    return pd.DataFrame(map(cost, jobs.values()), [*jobs], ["seconds", "MB"])


def tenfold():
    m, n, rows = SIZES["small"]
    X = mixture(m, n, 10 * rows)
    usual, longer = costs_at(X[:rows], m), costs_at(X, m)
    print(usual.join(longer / usual, rsuffix=" grow by").round(2).to_string())


def eeg():
    X = eeglab_recording()
    after_fit(show("BICA.fit", lambda: posterior(X)), X)


def long():
    laws = 16 * ["laplace", "gamma4", "uniform", "bimodal"]
    np.save("X.npy", bica.simulate(laws, rows=800_000, random_state=SEED).X)
    script = "import bica, numpy, sys; fit = bica.BICA(random_state=0).fit(numpy.load('X.npy'))"
    script += "; print(*fit.summary().verdict, sep='\\n', file=sys.stderr)"
    command("BICA.fit", program=("-c", script))


def warm_up():
    """Load the compiled code and the fonts, which only the command-line rows should include."""
    X = with_gaps(mixture(3, 4, 200))
    fit = posterior(X, 3, draws=10, tune=10)
    fit.score(X)
    write_report(fit, "fit.html")
    for estimator in (bica.MICA(), bica.BlockICA(blocks=2), bica.MixtureDensity()):
        estimator.fit(mixture(3, 4, 200)[:, : 1 if hasattr(estimator, "sample") else 4])


PARTS = {name: lambda size=size: of_size(*size) for name, size in SIZES.items()}
PARTS |= {"eeg": eeg, "tenfold": tenfold, "long": long}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    os.environ["BICA_DATA"] = str(Path(os.environ.get("BICA_DATA", ".")).resolve())
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        os.chdir(folder)
        warm_up()
        for part in sys.argv[1:] or PARTS:
            print(part)
            PARTS[part]()
