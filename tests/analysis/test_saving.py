"""Saving and loading."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray

import ppl
from ppl import dist

DATA = {"g": ["b", "a", "b", "é"], "y": [1.0, 2, np.nan, 3]}


def groups(g, y=None):
    variance = ppl.sample("variance", dist.InverseGamma(3, 2))
    with ppl.plate("g", g.categories):
        a = ppl.sample("a", dist.Normal(0, jnp.sqrt(variance)))
    ppl.deterministic("a/positive", a > 0)
    ppl.observe("y", dist.Normal(a[g], jnp.sqrt(variance)), y)


def counts(g, y=None):
    with ppl.plate("g", g.categories):
        rate = ppl.sample("rate", dist.Gamma(2, 1))
    ppl.observe("y", dist.Poisson(rate[g]), y)


def network(g, y):
    a = ppl.sample("a", dist.Categorical([0.3, 0.7], labels=["low", "high"]))
    b = ppl.sample("b", dist.Bernoulli(0.2 + 0.5 * a))
    ppl.observe("y", dist.Normal(a + 2.0 * b, 1), y)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("model", [groups, counts, network])
def test_an_exact_fit_comes_back_whole_and_can_be_updated(model, path):
    post = ppl.infer(model, DATA, seed=0)
    post.save(path)
    ppl.load(path).save(path)
    back, more = ppl.load(path, model), {"g": ["new", "a"], "y": [0.0, 4]}
    assert list(back) == list(post)
    for name in post:
        np.testing.assert_array_equal(back[name], post[name], strict=True)
        assert not back[name].flags.writeable
    for part in "labels", "plan", "seed", "faults", "log_evidence", "log_evidence_error":
        assert getattr(back, part) == getattr(post, part)
    assert (repr(dict(back.exact)), repr(back.summary())) == (repr(dict(post.exact)), repr(post.summary()))
    for data in None, more:
        np.testing.assert_array_equal(back.predict(data, seed=1)["y"], post.predict(data, seed=1)["y"])
        np.testing.assert_array_equal(back.log_likelihood(data)["y"], post.log_likelihood(data)["y"])
    assert repr(back.predict(more).exact) == repr(post.predict(more).exact)
    together = ppl.infer(model, {key: DATA[key] + more[key] for key in DATA}, seed=0)
    assert back.update(more).log_evidence == pytest.approx(together.log_evidence, abs=1e-9)
    if model is network:
        np.testing.assert_allclose(back.exact["b", "a"], post.exact["b", "a"])


def test_a_fit_that_has_not_converged_stays_so(path):
    with pytest.warns(ppl.ConvergenceWarning):
        post = ppl.infer(counts, DATA, method="metropolis", draws=10, seed=0)
    post.save(path)
    back = ppl.load(path, counts)
    assert (back.converged, back.notice, back.acceptance_rate) == (False, post.notice, post.acceptance_rate)
    with pytest.raises(ppl.ModelError, match="Only an exact"):
        back.update(DATA)


def test_without_the_model_there_are_draws_but_no_predictions(path):
    ppl.infer(counts, DATA, seed=0).save(path)
    back = ppl.load(path)
    assert set(back.to_arviz().children) == {"posterior", "observed_data"}
    for call in back.predict, back.log_likelihood, back.update:
        with pytest.raises(ppl.ModelError, match=r"ppl.load\(path, model\)"):
            call(DATA)
    with xarray.open_datatree(path) as tree:
        np.testing.assert_array_equal(tree["posterior"]["rate"].sel(g="é"), back["rate"][..., 2])


def test_the_wrong_model_is_refused(path):
    def other_prior(g, y):
        rate = ppl.sample("rate", dist.Gamma(2, 1.01), size=3)
        ppl.observe("y", dist.Poisson(rate[g]), y)

    ppl.infer(counts, DATA, seed=0).save(path)
    for model in groups, other_prior, lambda x: None:
        with pytest.raises(ppl.ModelError, match="not the model that was saved"):
            ppl.load(path, model)


def test_damaged_foreign_and_newer_files_are_refused(path):
    post = ppl.infer(counts, DATA, seed=0)
    post.save(path)
    whole = path.read_bytes()
    at = whole.index(post["rate"][0, 5].tobytes())
    for contents in b"", b"a,b\n1,2\n", whole[: len(whole) // 2], whole[:at] + b"12345678" + whole[at + 8 :]:
        path.write_bytes(contents)
        with pytest.raises(ppl.ModelError, match="damaged"):
            ppl.load(path)
    tree = post.to_arviz()
    for attrs, message in ({}, "not written by"), ({"ppl_format": 2}, "Upgrade"):
        tree.attrs = attrs
        tree.to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ppl.ModelError, match=message):
            ppl.load(path)
    with pytest.raises(FileNotFoundError):
        ppl.load(path.with_name("absent.nc"))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(tree, target, **options):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    post = ppl.infer(counts, DATA, seed=0)
    post.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(xarray.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="No space"):
        post.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize("labels", [[10, 30], [0.5, 1.5], pd.to_datetime(["2020-01-01", "2020-02-01"])])
def test_labels_that_are_not_text_keep_their_groups(labels, path):
    ppl.infer(counts, {"g": pd.Categorical(labels), "y": [1, 50]}, seed=0).save(path)
    assert ppl.load(path, counts).predict({"g": pd.Categorical(labels[1:])}).exact["y"].mean == pytest.approx(26)


def test_an_argument_that_cannot_be_saved_is_passed_with_the_model(path):
    def model(link, y):
        ppl.observe("y", dist.Normal(link(ppl.sample("mu", dist.Normal(0, 1))), 1), y)

    post = ppl.infer(model, {"link": jnp.negative, "y": [1.0]}, seed=0)
    post.save(path)
    with pytest.raises(ppl.ModelError, match="'link'"):
        ppl.load(path, model)
    back = ppl.load(path, functools.partial(model, link=jnp.negative))
    np.testing.assert_array_equal(back.predict(seed=0)["y"], post.predict(seed=0)["y"])
