"""`bica demo`: the simulation of Eloyan (2010, section 5.1.3), once."""

import textwrap
from argparse import Namespace

import numpy as np
from sklearn.decomposition import FastICA

from bica import BICA, amari_error, simulate
from bica.cli.options import SAMPLING, given
from bica.cli.outputs import say
from bica.studies.metrics import matched


def run(options: Namespace) -> None:
    mixture = simulate("thesis", random_state=options.seed)
    say(
        f"Two sources, one skewed and one bimodal, mixed into two channels: {len(mixture.X):,} "
        f"rows, noise sd {mixture.noise}.\n"
    )
    fit = BICA(
        n_jobs=options.jobs,
        random_state=options.seed,
        progressbar=not options.quiet,
        **given(options, SAMPLING),
    ).fit(mixture.X)
    rival = FastICA(random_state=options.seed).fit(mixture.X)

    summary, truth = fit.summary(), _matched(mixture.mixing, fit.mixing_)
    table = summary.mixing[["mean", "lower", "upper"]].rename(columns={"mean": "BICA"})
    table.insert(0, "truth", truth.T.ravel())
    table["FastICA"] = _matched(rival.mixing_, truth).T.ravel()
    say(
        *(textwrap.fill(sentence, 100) for sentence in summary.verdict),
        f"\nMixing matrix A, with BICA's {summary.prob:.0%} intervals",
        table.reset_index().to_string(index=False, float_format="{:.3f}".format),
        "\nAmari error (0 is perfect)",
        f"  BICA     {amari_error(fit.mixing_, mixture.mixing):.4f}",
        f"  FastICA  {amari_error(rival.mixing_, mixture.mixing):.4f}",
        "\nThat is one data set. For many: bica compare --methods BICA,FastICA",
        "For your own: bica fit FILE --report fit.html",
    )
    if fit.posterior_.attrs["stopped"] == "interrupted":
        raise KeyboardInterrupt


def _matched(mixing: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`mixing` with its sources in the order and signs of the reference's."""
    order, signs = matched(mixing, reference)
    return mixing[:, order] * signs
