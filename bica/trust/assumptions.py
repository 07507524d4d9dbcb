"""The assumptions that are checked, and what it means for a source when one fails."""

import math
from typing import NamedTuple

import pandas as pd

from bica.data.wording import listed

SAME_SOURCE = 0.9  # the least correlation between two estimates of one source
SAME_DEGREES = math.degrees(math.acos(SAME_SOURCE))


class Assumption(NamedTuple):
    verdict: str  # of a source that its failure moves too far
    finding: str
    advice: str
    # In degrees. Real sources with a memory all depart from some assumptions. For them, a
    # departure up to this size only widens `angle`.
    tolerated: float = 0.0


# An earlier one's failure can bring about a later one's, so the first to fail names the verdict.
ASSUMPTIONS = {
    "restrictions": Assumption(
        "misrestricted",
        "The data reject the restrictions",
        "The notes name the entries; leave those free.",
    ),
    "steady level": Assumption(
        "changing level",
        "The level shifts or drifts during the record",
        "High-pass the record, or subtract each part's own mean.",
    ),
    "enough sources": Assumption(
        "blended",
        "There are more sources than were fitted",
        "Raise n_components, or pass 'auto'.",
    ),
    "independent noise": Assumption(
        "correlated noise",
        "The noise is correlated between channels",
        "Add a source to stand for what they share.",
    ),
    "no delays": Assumption(
        "delayed",
        "Some sources hold delayed copies of others",
        "They may be parts of one process, so use their group as a whole. If the channels are out "
        "of step, align them first.",
        tolerated=22.0,  # the leads and lags of EEG sources mostly stay below it
    ),
    "steady mixing": Assumption(
        "changing mixing",
        "The mixing changes during the record",
        "Fit its parts separately.",
        tolerated=SAME_DEGREES,
    ),
    "independence": Assumption(
        "dependent",
        "Some sources are not independent",
        "Use their group as a whole. A shared volatility, an echo, or more sources than channels "
        "can cause this.",
        tolerated=SAME_DEGREES,
    ),
}


def departure_sentences(assumptions: pd.DataFrame) -> list[str]:
    """For each departure that matters: what it is, what it moves, and what to try."""
    sentences = []
    for name, row in assumptions[assumptions["matters"]].iterrows():
        assumption, sources = ASSUMPTIONS[str(name)], row["sources"]
        where = f", most of all in {listed(row['channels'])}" * bool(row["channels"])
        sentences.append(
            f"{assumption.finding}{where}, which may move source{'s' * (len(sources) > 1)} "
            f"{listed(sources, '{}')} by up to {row['degrees']:.0f} degrees. {assumption.advice}"
        )
    return sentences
