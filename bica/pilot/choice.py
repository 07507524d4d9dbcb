"""The choice of model: the lags, the number of sources, and whether there is noise.

The principle is the most evidence, by Schwarz's approximation, among the models that the record
does not contradict. Where the evidence cannot tell, the model is the thesis's noisy one.
"""

from typing import NamedTuple

import numpy as np

from bica import autoregression as ar
from bica.arguments import check_choice
from bica.densities.gaussianity import looks_gaussian
from bica.mica.fit import Separator
from bica.model.spec import LARGE
from bica.pilot.count import source_evidence
from bica.pilot.faint import noise_bound
from bica.pilot.spectra import (
    directions_with_memory,
    fit_noise,
    floor_shares,
    leads_and_lags,
    tones,
)
from bica.pilot.start import PilotFitter

NOISES = ("auto", "none", "shared", "channel")
# Noise and innovations are sampled together, in steps that shorten as the root of the ratio of
# their spectra. Beyond this ratio a source is in effect a pure tone or a trend in noise.
_MOST_SWAMPING = 100.0
# The chains move a source only as fast as the observed cells pull the missing ones after them. A
# channel that is observed in a smaller share of the rows than this cannot carry a source.
_LEAST_OBSERVED = 0.2


class Choice(NamedTuple):
    """The rest of the choice is left in the fitter's `lags` and `noise`."""

    sources: int
    evidence: dict[int, float]  # of each count tried
    reasons: list[str]
    noise_factor: float = 1.0  # on the pilot's noise sd, for the chains' start


def choose_model(
    fitter: PilotFitter, n_components: int | str | None, lags: int | str, keep_noise: bool
) -> Choice:
    """`keep_noise` is for a user whose settings speak of the noise, though its kind is "auto"."""
    noise, n, reasons = fitter.noise, len(fitter.scale), []
    check_choice("noise", noise, NOISES)
    if lags == "auto" and ar.is_sorted(fitter.data.values):
        lags = 0
        reasons.append("The rows are sorted by their values, so their order is not that of time.")
    remembered = 0
    if lags:
        whitened = Separator(fitter.completed, n, lags, fitter.runs)
        fitter.lags = whitened.lags
    if fitter.lags:
        remembered = directions_with_memory(whitened.white, fitter.runs, fitter.lags)
    if fitter.lags or noise == "none":
        fitter.draw_gaps()

    def count() -> dict[int, float]:
        """Counting needs noise, for it is what the other directions are taken to hold."""
        before, fitter.noise = fitter.noise, "auto" if noise == "none" else noise
        evidence, fitter.noise = source_evidence(fitter, max(remembered, 1)), before
        return evidence

    def noise_is_open() -> bool:
        return fitter.noise == "auto" and not keep_noise

    def leave_out_noise(because: str) -> None:
        fitter.noise = "none"
        reasons.append(f"Noise was left out because {because}.")

    def leave_out_lags() -> None:
        fitter.lags = 0
        reasons.append("Lags were left out because noise hides the innovations of some source.")

    evidence = count() if n_components == "auto" else {}
    m = max(evidence, key=evidence.__getitem__) if evidence else int(n_components or n)
    carrying = fitter.observed >= min(_LEAST_OBSERVED, fitter.observed.max())
    if fitter.lags and (noise_is_open() or noise == "none") and remembered > carrying.sum():
        if n_components in (None, "auto"):
            m, evidence = min(m, int(carrying.sum())), {}
        if m <= carrying.sum():
            fitter.spanning = carrying
            reasons.append(
                "A channel that is missing in over four rows of five has loadings, but adds no "
                "source and plays no part in the unmixing."
            )
    if noise_is_open() and remembered > m:
        leave_out_noise("what the sources leave out has memory, which white noise has not")
    if fitter.lags and lags == "auto":
        fitter.lags = ar.best_lags(fitter.autocovariances(fitter.pilot(m)), len(fitter.block))

    if fitter.lags and fitter.noise != "none":
        sources = fitter.sources(fitter.pilot(m))
        if noise_is_open() and leads_and_lags(sources):
            leave_out_noise("some sources lead others in time, which noise cannot explain")
        elif (steady := tones(sources)).any():
            slight = floor_shares(sources, fitter.runs, fitter.lags)[steady].max() < ar.GUARD
            if noise_is_open() and slight:
                leave_out_noise("it is no more than the filters allow for already")
            elif lags == "auto":
                leave_out_lags()
    if noise_is_open() and m == n > 1 and not evidence:
        spare = looks_gaussian(fitter.gains(fitter.pilot(m), slice(None))).any()
        if spare and count().get(n, -np.inf) < 0:
            leave_out_noise("the evidence is for fewer sources, so the others stand for the noise")
    # Among many sources, noise that leaves no evidence is too little to move any entry of A.
    if noise_is_open() and not fitter.lags and m == n and m * n > LARGE:
        pilot, rows = fitter.pilot(m), fitter.fullest(m, slice(None))
        if noise_bound(pilot.sources(fitter.completed[rows]), pilot.unmixing) < ar.GUARD:
            leave_out_noise(f"the data bound it below {ar.GUARD:.1%} of every source's variance")
    if not fitter.lags or fitter.noise == "none":
        return Choice(m, evidence, reasons)

    pilot = fitter.pilot(m)
    blur = pilot.unmixing * pilot.sigma
    fewest = 1 if lags == "auto" else fitter.lags
    found = fit_noise(fitter.sources(pilot), fitter.runs, blur @ blur.T, fitter.lags, fewest)
    if noise_is_open() and m == n and found.evidence <= 0:
        leave_out_noise("the sources' spectra give no evidence of one")
    elif found.swamping > _MOST_SWAMPING and lags == "auto":
        leave_out_lags()
    else:
        fitter.lags = found.lags
        return Choice(m, evidence, reasons, max(found.variance, 0.01) ** 0.5 if m == n else 1.0)
    return Choice(m, evidence, reasons)
