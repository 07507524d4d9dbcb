"""The population stage, on sketches whose errors are known exactly."""

import numpy as np
import pytest
from scipy import stats
from sketches import gaussian_sketch, sketch, unit_maps

from bica.group.channels import unmatchable
from bica.group.population import Population, labels_of
from bica.identify import matching_order


def varied(rng, maps, spread=0.15):
    return maps + spread * rng.standard_normal(maps.shape)


def in_true_labels(posterior, truth):
    mean = posterior["A"].mean(("chain", "draw")).to_numpy()
    order, signs = matching_order(mean @ np.linalg.pinv(truth))
    return order, np.concatenate(posterior["A"].to_numpy())[:, order] * signs[:, None]


def inside(draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    return ((lower < truth) & (truth < upper)).mean()


def test_intervals_cover_with_other_gains_references_and_channels():
    shares = []
    for rng in np.random.default_rng(0).spawn(16):
        maps, gains = unit_maps(rng), np.exp(3 * np.linspace(-1, 1, 10))
        options = [{"channels": rng.permutation(6)[:5]}, {"referenced": True}]
        options = [{}, *options, *7 * [{}]]
        sketches = [
            sketch(rng, varied(rng, maps), gain=gain, **own)
            for gain, own in zip(gains, options, strict=True)
        ]
        posterior = Population(sketches).draw(rng)
        order, A = in_true_labels(posterior, maps)
        spread = np.concatenate(posterior["spread"].to_numpy())[:, order]
        shares.append([inside(A, maps), inside(spread, 0.15)])
    errors = np.maximum(stats.sem(shares), 0.3 / np.sqrt(16 * np.array([18, 3])))
    assert (np.abs(np.mean(shares, axis=0) - 0.9) < 3.5 * errors).all()


def test_a_recordings_prior_is_made_without_it():
    """Whatever a recording's own estimate is, its prior's mean is the other's map."""
    rng = np.random.default_rng(0)
    maps = unit_maps(rng, 2, 12)
    population = Population([sketch(rng, varied(rng, maps, 0.05)) for _ in range(2)])
    prior = population.own_prior(0, np.ones(2, bool))
    own, other = (
        view.sketch.maps[k] for view, k in zip(population.views, population.members, strict=True)
    )

    def distance(a, b):
        return 1 - np.vecdot(a, b) ** 2 / np.vecdot(a, a) / np.vecdot(b, b)

    assert (distance(prior.mean, other) < 0.01 * distance(prior.mean, own)).all()


def test_a_source_in_half_of_the_recordings():
    right = []
    for rng in np.random.default_rng(1).spawn(5):
        maps, present = unit_maps(rng, 3, 8), np.arange(10) % 2 == 0
        own = [np.vstack([maps[:2], maps[2] if x else rng.normal(size=8)]) for x in present]
        population = Population([sketch(rng, varied(rng, x)) for x in own])
        assert len(population.clusters) == 3
        right += list((population.presence[:, 2] > 0.5) == present)
    assert np.mean(right) >= 0.9


@pytest.mark.parametrize("kind", ["random", "positive", "one subspace"])
def test_unrelated_recordings_share_nothing(kind):
    """A Bayes factor of 20 is passed at most once in 20 times: three in eight has chance 0.006."""
    found = []
    for rng in np.random.default_rng(2).spawn(8):
        plane = unit_maps(rng, 3, 8)
        maps = {
            "random": rng.standard_normal((10, 3, 8)),
            "positive": rng.random((10, 3, 8)),
            "one subspace": stats.ortho_group.rvs(3, 10, rng) @ plane,
        }
        population = Population([sketch(rng, x, 0.02) for x in maps[kind]])
        found.append(len(population.verdicts(population.draw(rng))) > 0)
    assert sum(found) < 3


def stacked(rng, draw):
    maps = unit_maps(rng)
    sketches = [gaussian_sketch(rng, varied(rng, maps, 0.05), draw((200, 3))) for _ in range(15)]
    population = Population(sketches)
    posterior = population.draw(rng)
    return maps, posterior, population.verdicts(posterior)["verdict"].tolist()


def test_stacked_rows_separate_what_no_recording_does():
    rng = np.random.default_rng(3)
    maps, posterior, verdicts = stacked(rng, lambda shape: rng.laplace(0, 0.5**0.5, shape))
    gain = in_true_labels(posterior, maps)[1] @ np.linalg.pinv(maps)
    assert verdicts == 3 * ["identified"]
    assert gain.std(axis=0).max() < 0.1  # a turn that is unknown has 0.4
    assert (np.abs(gain.mean(axis=0) - np.eye(3)) < 4 * gain.std(axis=0)).all()


def test_gaussian_sources_stay_in_doubt():
    rng = np.random.default_rng(3)
    assert set(stacked(rng, rng.standard_normal)[2]) == {"near-Gaussian"}


def test_two_sets_are_pooled_apart():
    rng = np.random.default_rng(4)
    maps, shift = unit_maps(rng, 3, 8), np.zeros((3, 8))
    shift[0] = 0.3 * np.linalg.svd(maps[:1]).Vh[1] * 8**0.5
    sketches = [sketch(rng, varied(rng, maps + shift * (r < 6), 0.05)) for r in range(12)]
    population = Population(sketches)
    first, second = (
        in_true_labels(population.draw(rng, np.arange(6) + at), maps)[1] for at in (0, 6)
    )
    z = (first - second - shift).mean(axis=0) / (first - second).std(axis=0)
    assert np.abs(z).max() < 4.5
    assert np.abs(shift / (first - second).std(axis=0)).max() > 5


def test_labels_are_the_populations_wherever_a_fit_has_room():
    assert labels_of(np.array([2, -1, 0]), 3).tolist() == [0, -1, 2]
    assert labels_of(np.array([2, -1, 0, 1]), 3).tolist() == [0, -1, 2, 1]


def test_channels_that_cannot_be_matched_are_named():
    rng = np.random.default_rng(5)
    plain = sketch(rng, unit_maps(rng))
    renamed = plain._replace(channels=np.char.upper(plain.channels))
    assert "matched by name" in unmatchable({0: plain, 1: plain, 2: renamed})[2]
    widths = {r: plain._replace(unnamed_width=width) for r, width in enumerate([6, 7, 6])}
    assert list(unmatchable(widths)) == [1]
