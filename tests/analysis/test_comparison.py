"""Pointwise log-likelihoods, the tree for ArviZ, and pictures."""

import sys

import arviz_stats
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import dist

matplotlib.use("Agg")

Y = np.array([-2.2, -1.7, np.nan, 0.1, 1.9, 2.4])
CENTRES = np.array([-2.0, 2.0])


def mixture(y):
    shift = ppl.sample("shift", dist.Normal(0, 1))
    with ppl.plate("row", len(y)):
        z = ppl.sample("z", dist.Bernoulli(0.3))
        ppl.observe("y", dist.Normal(shift + jnp.asarray(CENTRES)[z], 1), y)


def groups(g, y=None):
    with ppl.plate("g", g.categories):
        a = ppl.sample("a", dist.Normal(0, 2))
    ppl.observe("y", dist.Normal(a[g], 1), y)


def grouped(**options):
    y = np.random.default_rng(0).normal(size=30)
    y[4] = np.nan
    return ppl.infer(groups, {"g": ["north", "south"] * 15, "y": y}, seed=0, **options), y


def test_a_rows_own_discrete_latent_is_summed_out_for_old_and_new_rows():
    post = ppl.infer(mixture, {"y": Y}, seed=0)
    for y, data in (Y, None), (Y + 1, {"y": Y + 1}), (Y[:1], {"y": Y[:1]}):
        each = stats.norm.logpdf(y[:, None], post["shift"][..., None, None] + CENTRES) + np.log([0.7, 0.3])
        np.testing.assert_allclose(post.log_likelihood(data)["y"], np.nan_to_num(special.logsumexp(each, -1)))
    with pytest.raises(ppl.ModelError, match="no observations"):
        post.log_likelihood({"y": [np.nan]})


def test_a_chain_of_own_latents_is_summed_out_and_a_shared_one_is_not():
    def model(y):
        common = ppl.sample("common", dist.Bernoulli(0.5))
        w = ppl.sample("w", dist.Bernoulli(0.25), size=len(y))
        z = ppl.sample("z", dist.Bernoulli(0.2 + 0.4 * w))
        ppl.observe("y", dist.Normal(common + 3.0 * z, 1), y)

    y = np.array([0.3, 3.4, 1.0])
    post = ppl.infer(model, {"y": y}, seed=0)
    centred = y - post["common"][..., None]
    truth = np.log(0.7 * stats.norm.pdf(centred) + 0.3 * stats.norm.pdf(centred - 3))
    np.testing.assert_allclose(post.log_likelihood()["y"], truth)


def test_a_missing_covariate_is_scored_at_its_draws():
    def model(x, y):
        x = ppl.observe("x", dist.Normal(0, 1), x)
        ppl.observe("y", dist.Normal(ppl.sample("a", dist.Normal(0, 1)) + x, 1), y)

    y = np.array([1.0, 2, 0])
    post = ppl.infer(model, {"x": [0.5, np.nan, -1], "y": y}, seed=0)
    np.testing.assert_allclose(post.log_likelihood()["y"], stats.norm.logpdf(y, post["a"][..., None] + post["x"]))
    with pytest.warns(UserWarning, match="'x' is observed, so it is drawn afresh"):
        post.predict({"x": [3.0]})
    tree = post.to_arviz()
    assert (tree["posterior"]["x"].shape[2], tree["log_likelihood"]["x"].shape[2]) == (3, 2)


def test_an_outcome_standardised_by_its_batch_cannot_be_scored_on_new_rows():
    post = ppl.infer(lambda y: mixture((y - y.mean()) / y.std()), {"y": [1.0, 2, 4]}, seed=0)
    with pytest.raises(ppl.ModelError, match="'y' depends on the other rows"):
        post.log_likelihood({"y": [10.0, 20]})


def test_loo_runs_without_the_missing_rows_and_agrees_with_leaving_each_out():
    post, y = grouped()
    tree = post.to_arviz()
    assert set(tree.children) == {"posterior", "log_likelihood", "posterior_predictive", "observed_data"}
    assert tree["posterior"]["a"].coords["g"].values.tolist() == ["north", "south"]
    assert tree["observed_data"]["y"].coords["y_observed"].values.tolist() == [i for i in range(30) if i != 4]
    truth = []
    for row in np.flatnonzero(~np.isnan(y)):
        others = np.delete(y, row)[np.delete(np.arange(30), row) % 2 == row % 2]
        precision = 0.25 + np.isfinite(others).sum()
        truth.append(stats.norm.logpdf(y[row], np.nansum(others) / precision, np.sqrt(1 + 1 / precision)))
    error = tree["log_likelihood"]["y"].values.std((0, 1)) / np.sqrt(post["a"][..., 0].size)
    assert np.all(abs(arviz_stats.loo(tree, pointwise=True).elpd_i.values - truth) < 6 * error)


def test_names_that_a_tree_cannot_hold_are_changed():
    def model():
        with ppl.plate("chain", 2), ppl.plate("a/b", ["u", "v"]):
            ppl.sample("a/b", dist.Normal(0, 1))
            ppl.sample("draw", dist.Normal(0, 1))

    posterior = ppl.infer(model, seed=0).to_arviz()["posterior"]
    assert set(posterior.data_vars) == {"a|b", "draw_"}
    assert posterior["draw_"].dims == ("chain", "draw", "chain_", "a|b_")


def test_a_group_that_cannot_be_made_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="keep="):
        tree = ppl.infer(mixture, {"y": Y}, keep=["z"], seed=0).to_arviz()
    assert set(tree.children) == {"posterior", "observed_data"}


@pytest.mark.parametrize(("kind", "text"), [("trace", "a"), ("forest", "north"), ("predictive", "y")])
def test_pictures(kind, text):
    figure = grouped(draws=100, min_ess=100)[0].plot(kind=kind).viz["figure"].item()
    assert text in {label.get_text() for label in figure.findobj(matplotlib.text.Text)}
    matplotlib.pyplot.close(figure)


def test_a_single_observation_is_a_line_among_its_replicates():
    def coin(heads):
        ppl.observe("heads", dist.Binomial(12, ppl.sample("p", dist.Beta(2, 2))), heads)

    figure = ppl.infer(coin, {"heads": 3}, seed=0).plot(kind="predictive").viz["figure"].item()
    assert [3, 3] in [np.ravel(line.get_xdata()).tolist() for line in figure.axes[0].lines]
    matplotlib.pyplot.close(figure)


def test_a_notebook_shows_the_summary_and_the_plan():
    page = grouped()[0]._repr_html_()
    assert all(part in page for part in ("Converged", "a[north]", "exact", "1 missing entry"))


def test_bad_requests_and_missing_extras_name_the_repair(monkeypatch):
    post = grouped()[0]
    with pytest.raises(ppl.ModelError, match='"forest"'):
        post.plot(kind="pie")
    with pytest.raises(ppl.ModelError, match=r"observed sites.*'y'"):
        post.plot("a", kind="predictive")
    for module, call, extra in ("arviz_plots", post.plot, "arviz"), ("h5netcdf", lambda: post.save("x.nc"), "save"):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ImportError, match=rf'pip install "ppl-jax\[{extra}\]"'):
            call()
