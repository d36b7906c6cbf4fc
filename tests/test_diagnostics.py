import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from ppl.diagnostics import diagnose, pareto_k, smooth, weight_ess


def autoregression(chains, length, rho, seed=0):
    x = np.random.default_rng(seed).normal(size=(chains, length, len(rho)))
    for t in range(1, length):
        x[:, t] += np.asarray(rho) * x[:, t - 1]
    return x


def reference(x):
    return (
        array_stats.rhat(x, method="rank"),
        array_stats.ess(x, method="bulk"),
        array_stats.ess(x, method="tail", prob=0.05),
    )


@pytest.mark.parametrize("shape", [(4, 1000), (2, 100), (16, 30), (3, 501)])
@pytest.mark.parametrize("kind", ["plain", "repeats", "rounded", "shifted", "scaled", "heavy"])
def test_matches_arviz(shape, kind):
    x = autoregression(*shape, [-0.6, 0, 0.5, 0.9, 0.995])
    if kind == "repeats":
        x = x.repeat(3, axis=1)[:, : shape[1]]
    elif kind == "rounded":
        x = np.round(3 * x).astype(int)
    elif kind == "shifted":
        x[0] += 2
    elif kind == "scaled":
        x[0] *= 4
    elif kind == "heavy":
        x = x**5
    # Splitting an odd length leaves out the middle draws, which ArviZ would still count in its tail quantiles.
    even = np.delete(x, shape[1] // 2, axis=1) if shape[1] % 2 else x
    np.testing.assert_allclose(diagnose(x), np.transpose([reference(even[..., i]) for i in range(5)]), rtol=1e-6)


def test_one_chain_has_the_theoretical_ess_and_shows_drift():
    x = autoregression(1, 20_000, [0.5])
    assert diagnose(x).ess_bulk[0] == pytest.approx(20_000 / 3, rel=0.1)
    assert diagnose(x).rhat[0] < 1.01
    assert diagnose(x + np.linspace(0, 3, 20_000)[:, None]).rhat[0] > 1.1


def test_degenerate_variables_leave_their_neighbours_alone():
    x = autoregression(4, 200, [0] * 5)
    x[..., 0] = 0.1
    x[..., 1] = np.array([0.1, 0.1, 0.3, 0.7])[:, None]
    x[1, 7, 2], x[2, 9, 3] = np.nan, -np.inf
    found = np.array(diagnose(x))
    assert np.isnan(found[:, 0]).all()
    assert found[0, 1] == np.inf and found[1, 1] < 10
    assert found[:, 2:4].T.tolist() == [[np.inf, 0, 0]] * 2
    np.testing.assert_allclose(found[:, 4], reference(x[..., 4]), rtol=1e-6)


def test_short_runs():
    assert np.array(diagnose(autoregression(4, 3, [0]))).ravel().tolist() == [np.inf, 0, 0]
    assert np.isfinite(diagnose(autoregression(4, 4, [0]))).all()
    assert diagnose(np.empty((4, 100, 0))).rhat.shape == (0,)


@pytest.mark.parametrize("ones", [30, 500, 970])
def test_binary_variables_pass(ones):
    x = np.random.default_rng(0).permutation(np.arange(1000) < ones).reshape(4, 250, 1)
    found = diagnose(x)
    assert found.rhat[0] < 1.01
    assert found.ess_bulk[0] > 700
    assert found.ess_tail[0] == pytest.approx(found.ess_bulk[0])


def test_chunks_agree_with_single_variables():
    x = autoregression(4, 500, np.linspace(0, 0.95, 70))
    np.testing.assert_allclose(diagnose(x), np.hstack([diagnose(x[..., [i]]) for i in range(70)]))


@pytest.mark.parametrize("size", [100, 4000])
@pytest.mark.parametrize("scale", [0.1, 1, 4])
def test_smoothing_matches_arviz(size, scale):
    x = np.random.default_rng(1).normal(-5000, scale, size)
    x[::10] = -np.inf
    expected, k = array_stats.psislw(-x)
    found, found_k = smooth(x)
    assert found_k == pareto_k(x) == pytest.approx(float(k), abs=1e-8)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    assert pareto_k(np.log(stats.genpareto(k).rvs(1_000_000, random_state=0))) == pytest.approx(k, abs=0.1)


def test_degenerate_weights():
    rng = np.random.default_rng(0)
    flat = -3000 + 1e-12 * rng.normal(size=1000)
    assert pareto_k(flat) == pareto_k(rng.normal(-30, 2e-6, 1000).astype(np.float32)) == -np.inf
    np.testing.assert_allclose(smooth(flat)[0], -np.log(1000))
    assert pareto_k(np.where(rng.random(1000) < 0.5, flat, -np.inf)) == -np.inf
    assert pareto_k(np.log(rng.choice([1, 2, 3], 1000, p=[0.6, 0.36, 0.04]))) < 0.5
    for hopeless in ([], [0.0, 1.0], [-np.inf] * 100, [0.0] + [-np.inf] * 99, [np.nan, *flat], 1e4 * rng.random(999)):
        assert pareto_k(hopeless) > 1
        assert smooth(hopeless)[1] > 1


def test_weight_ess():
    x = np.random.default_rng(0).normal(900, 1, 500)
    assert weight_ess(x) == pytest.approx(1 / np.sum(special.softmax(x) ** 2))
    assert weight_ess([0, 0, -np.inf]) == 2
    assert weight_ess([-np.inf]) == weight_ess([]) == weight_ess([0, np.nan]) == 0
