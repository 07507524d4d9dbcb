"""A fit's sources and groups, in the order in which a reader should meet them."""

from typing import Any, NamedTuple

import numpy as np

from bica.plots.panels import Which, chosen, is_bayesian


class Card(NamedTuple):
    """One source, or a group of sources that are known only together."""

    sources: list[int]  # the largest first
    name: str
    verdict: str  # empty for a point estimate
    trusted: bool
    share: float  # of a channel's variance, averaged over the channels


def source_card(fit: Any, source: int) -> Card:
    name = f"source {source}"
    if is_bayesian(fit):
        verdict, share = fit.verdicts_.loc[source, ["verdict", "variance_share"]]
        return Card([source], name, verdict, bool(fit.identified_[source]), share)
    varies = fit.channel_variance_ > 0
    share = np.mean(fit.mixing_[varies, source] ** 2 / fit.channel_variance_[varies])
    return Card([source], name, "", True, share)


def ranked_cards(fit: Any) -> list[Card]:
    """A card for each group and for each source outside one. Identified sources come first, then
    identified groups and then the rest, each in order of variance."""
    alone = {source: source_card(fit, source) for source in chosen(fit, None)}
    groups = []
    for group in fit.groups_.itertuples() if is_bayesian(fit) else ():
        members = sorted(map(alone.pop, group.sources), key=lambda card: -card.share)
        # A group of all the sources separates nothing from anything.
        trusted = group.identified and len(members) < fit.n_components_
        groups.append(
            Card(
                [card.sources[0] for card in members],
                f"group {group.Index}",
                "identified as a group" if trusted else "not identified",
                trusted,
                sum(card.share for card in members),
            )
        )

    def rank(card: Card) -> tuple[int, float]:
        return (len(card.sources) > 1 if card.trusted else 2), -card.share

    return sorted([*alone.values(), *groups], key=rank)


def ranked_sources(fit: Any, which: Which = None) -> list[int]:
    """The sources numbered in `which`, or else all of them in the order of their cards."""
    if which is not None:
        return chosen(fit, which)
    return [source for card in ranked_cards(fit) for source in card.sources]
