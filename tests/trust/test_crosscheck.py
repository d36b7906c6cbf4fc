"""`to_numpyro` gives NumPyro the same model, and `crosscheck` tells agreement, disagreement and doubt apart."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import ppl
from ppl import dist, observe, sample
from ppl.crosscheck import comparison
from ppl.exact import families

COUNTS = np.array([3, 0, 4, 2, 5])


@pytest.fixture(autouse=True)
def wide():
    with jax.enable_x64(True):
        yield


def native_sites(model, *args, **values):
    return log_density(ppl.to_numpyro(model), args, {}, values)


def counts(y=COUNTS):
    observe("y", dist.Poisson(sample("rate", dist.Gamma(2, 1))), y)


def test_plates_keep_their_axes_and_labels_their_codes():
    def model(county):
        with ppl.plate("a", county.categories), ppl.plate("year", 3):
            a = sample("a", dist.Normal(np.arange(2.0)[:, None, None], 1), size=4)
        ppl.deterministic("first", a[county, 0, 0])
        ppl.factor("penalty", -(a**2))

    a = np.linspace(-1, 1, 24).reshape(2, 3, 4)
    total, sites = native_sites(model, pd.Series(["west", "east", "west"]), a=jnp.asarray(a))
    assert type(sites["a"]["fn"].base_dist) is numpyro.distributions.Normal
    assert {frame.name: frame.dim for frame in sites["a"]["cond_indep_stack"]} == {"a_plate": -3, "year_plate": -2}
    np.testing.assert_array_equal(sites["first"]["value"], a[[1, 0, 1], 0, 0])
    assert total == pytest.approx((stats.norm.logpdf(a, np.arange(2)[:, None, None]) - a**2).sum())


@pytest.mark.parametrize("used", [False, True])
def test_missing_data_are_latent_only_if_the_model_uses_them(used):
    def model(x):
        x = observe("x", dist.Normal(np.arange(3.0), 1), x)
        observe("y", dist.Normal(x.sum() if used else 0, 1), 1.0)

    total, sites = native_sites(model, [0.5, np.nan, 1.0], x_missing=jnp.array([0.7]))
    assert ("x_missing" in sites) == used
    assert total == pytest.approx(stats.norm.logpdf([0.5, -1, *([-0.3, -1.2] if used else [1])]).sum())


def test_data_beyond_a_latent_bound_are_impossible():
    def model():
        observe("y", dist.Uniform(0, sample("top", dist.HalfFlat())), 2.0)

    density = jax.jit(lambda top: native_sites(model, top=top)[0])
    assert [density(1.0), density(4.0)] == [-np.inf, pytest.approx(-np.log(4))]


RARE = {
    "folded": (dist.Truncated(dist.HalfStudentT(3, 2), 0.5, 3), 1.0),
    "whole numbers": (dist.Truncated(dist.Binomial(9, 0.3), 1.5, 6), 4),
    "nested": (dist.Censored(dist.Truncated(dist.Exponential(1), low=1), high=2), 2.0),
    "improper": (dist.Truncated(dist.Flat(), 1, 2), 1.5),
    "ordered": (dist.Ordered(dist.Beta(2, 3), 2), np.array([0.2, 0.6])),
    "wrapped": (numpyro.distributions.Gumbel(1.0, 2.0), 0.3),
}


@pytest.mark.parametrize("name", RARE)
def test_composed_families_have_the_same_density(name):
    def model():
        observe("y", *RARE[name])

    assert jax.jit(lambda: native_sites(model)[0])() == pytest.approx(float(ppl.log_density(model, None, {})), abs=1e-9)


def test_without_numpyro_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpyro", None)
    with pytest.raises(ImportError, match=r'pip install "ppl-jax\[numpyro\]"'):
        ppl.crosscheck(counts)


def test_discrete_latents_and_missing_data_agree():
    def model(x, y):
        x = observe("x", dist.Normal(0, 1), x)
        z = sample("z", dist.DiscreteUniform(1, 3), size=3)
        shift = ppl.deterministic("shift", z + x)
        observe("y", dist.Normal(shift + sample("extra", dist.Poisson(1.0)), 1), y)

    report = ppl.crosscheck(model, {"x": [0.3, np.nan, -1], "y": [2.0, 4.0, np.nan]}, seed=0, draws=2000)
    assert report.agrees is True, report
    assert set(report.moments) == {"x", "z", "shift", "extra"} and set(report.gradients) == {"x"}


RUNS = {}


@pytest.fixture
def reference(monkeypatch):
    """NumPyro's run on `counts`, which no change to `ppl` affects, so that one serves for all."""
    run = comparison.numpyro_draws
    monkeypatch.setattr(comparison, "numpyro_draws", lambda *args: RUNS.get(0) or RUNS.setdefault(0, run(*args)))


def test_a_correct_fit_agrees(reference):
    report = ppl.crosscheck(counts, seed=0)
    assert report.agrees is True and report.points == 20
    assert str(report).startswith("ppl and NumPyro agree.")


def test_a_broken_density_is_found_and_named(reference, monkeypatch):
    right = dist.Poisson._log_prob
    monkeypatch.setattr(dist.Poisson, "_log_prob", lambda d, x: right(d, x) + 1e-3 * d.rate)
    report = ppl.crosscheck(counts, seed=0)
    assert report.agrees is False and report.densities["rate"] < 1e-9 < 1e-4 < report.gradients["rate"]
    assert "DISAGREE" in str(report) and "Log-densities: relative differences above 1e-06 at y (" in str(report)


def test_a_wrong_update_is_found_in_the_moments(reference, monkeypatch):
    monkeypatch.setitem(families.RATE_RULES, (dist.Poisson, "rate"), (1, lambda d, y: (y, 1.1 * d.rate)))
    report = ppl.crosscheck(counts, seed=0)
    assert report.densities_agree and report.agrees is False and "differs" in str(report)


def test_a_wrong_spread_is_found_in_the_tails():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 4, 1000))
    assert comparison._moment_gaps(ours, theirs).max() < 4
    mean, lower, upper = comparison._moment_gaps(1.4 * ours, theirs)[:, 0]
    assert mean < 4 < 6 < min(lower, upper)


def test_an_unconverged_reference_is_neither_agreement_nor_a_fault():
    report = ppl.crosscheck(counts, seed=0, draws=10)
    assert report.densities_agree and report.agrees is None and not report.moments
    assert "NumPyro did not converge" in str(report) and "ESS is" in str(report)
