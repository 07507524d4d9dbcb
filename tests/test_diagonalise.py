import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import ortho_group, wishart
from sklearn.exceptions import ConvergenceWarning

from bica import diagonalise
from bica.diagonalise import CRITERIA, joint_diagonalise
from bica.studies.metrics import amari_error


def exact_matrices(m, count, rng):
    left, right = ortho_group.rvs(m, size=2, random_state=rng)
    A = left * np.linspace(1, 3, m) @ right
    return A, A * rng.lognormal(size=(count, 1, m)) @ A.T


@pytest.mark.parametrize("criterion", CRITERIA)
@given(st.integers(2, 6), st.integers(0, 1000), st.integers(-20, 20))
def test_exact_matrices_give_their_mixing_at_any_scale(criterion, m, seed, exponent):
    A, matrices = exact_matrices(m, 8, np.random.default_rng(seed))
    found = joint_diagonalise(matrices * 10.0**exponent, criterion=criterion)
    assert amari_error(found, A) < 1e-2


def test_least_squares_takes_indefinite_matrices():
    rng = np.random.default_rng(0)
    A, _ = exact_matrices(4, 1, rng)
    matrices = A * rng.standard_normal((10, 1, 4)) @ A.T
    assert amari_error(joint_diagonalise(matrices, criterion="least_squares"), A) < 1e-3


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_general_optimiser_cannot_lower_the_weighted_loss(criterion):
    rng = np.random.default_rng(1)
    _, exact = exact_matrices(3, 5, rng)
    matrices = np.array([wishart(30, C / 30).rvs(random_state=rng) for C in exact])
    weights = np.arange(1.0, 6) ** 2

    def loss(flat):
        A = flat.reshape(3, 3)
        if criterion == "likelihood":
            D = np.linalg.inv(A) @ matrices @ np.linalg.inv(A).T
            return weights @ (np.log(np.einsum("lii->li", D)).sum(1) - np.linalg.slogdet(D)[1])
        basis = np.einsum("ij,kj->ikj", A, A).reshape(9, 3)
        return weights @ np.linalg.lstsq(basis, matrices.reshape(5, 9).T)[1]

    found = joint_diagonalise(matrices, weights, criterion).ravel()
    assert minimize(loss, found).fun == pytest.approx(loss(found), rel=1e-5)


def test_running_out_of_steps_is_reported(monkeypatch):
    monkeypatch.setattr(diagonalise, "MAX_STEPS", 1)
    with pytest.warns(ConvergenceWarning):
        joint_diagonalise(exact_matrices(4, 5, np.random.default_rng(0))[1])
