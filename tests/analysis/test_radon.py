"""The whole analysis on a real table. Set PPL_COUNTIES=386 to run it on every county."""

import os

import arviz_base
import arviz_stats
import jax
import numpy as np
import numpyro
import pandas as pd
import polars as pl
import pytest
from scipy import special
from truth import assert_mean, shared

import ppl
from ppl import dist
from ppl.diagnostics import diagnose


def radon(county, floor, y=None):
    mu = ppl.sample("mu", dist.Normal(0, 10))
    tau = ppl.sample("tau", dist.HalfNormal(1))
    sigma = ppl.sample("sigma", dist.HalfNormal(1))
    beta = ppl.sample("beta", dist.Normal(0, 10))
    with ppl.plate("county", county.categories):
        alpha = ppl.sample("alpha", dist.Normal(mu, tau))
    ppl.observe("y", dist.Normal(alpha[county] + beta * floor, sigma), y)


@pytest.fixture(scope="module")
def frame():
    data = shared("posteriors/radon.json")["data"]
    table = pd.DataFrame({"county": data["county"], "floor": data["floor"], "y": data["log_radon"]})
    table = table[table.county < int(os.environ.get("PPL_COUNTIES", 20))]
    return table.assign(county=[f"county {code:03}" for code in table.county])


@pytest.fixture(scope="module")
def post(frame):
    return ppl.infer(radon, frame, seed=0)


def test_summary_rows_carry_the_labels(frame, post):
    assert list(post.summary("alpha")) == [f"alpha[{name}]" for name in sorted(set(frame.county))]


def test_a_new_county_has_the_spread_between_counties(post):
    y = post.predict(pd.DataFrame({"county": ["elsewhere", "county 008"], "floor": 0}), seed=0)["y"]
    assert_mean((y[..., 0] - post["mu"]) ** 2 / (post["tau"] ** 2 + post["sigma"] ** 2), 1)
    assert_mean(((y[..., 1] - post["alpha"][..., 8]) / post["sigma"]) ** 2, 1)


def test_a_saved_fit_predicts_identically(post, tmp_path):
    post.save(tmp_path / "radon.nc")
    back = ppl.load(tmp_path / "radon.nc", radon)
    new = {"county": ["elsewhere", "county 008"], "floor": [1, 0]}
    np.testing.assert_array_equal(back.predict(new, seed=1)["y"], post.predict(new, seed=1)["y"])


def test_loo_agrees_with_numpyro(frame, post):
    county, d = pd.Categorical(frame.county).codes.astype(int), numpyro.distributions

    def peer():
        mu, beta = (numpyro.sample(name, d.Normal(0, 10)) for name in ("mu", "beta"))
        tau, sigma = (numpyro.sample(name, d.HalfNormal(1)) for name in ("tau", "sigma"))
        alpha = mu + tau * numpyro.sample("z", d.Normal(0, 1), sample_shape=(county.max() + 1,))
        numpyro.sample("y", d.Normal(alpha[county] + beta * frame.floor.to_numpy(), sigma), obs=frame.y.to_numpy())

    with jax.enable_x64(True):
        run = numpyro.infer.MCMC(numpyro.infer.NUTS(peer), num_warmup=400, num_samples=2000, progress_bar=False)
        run.run(jax.random.key(0))
        scores = np.asarray(numpyro.infer.log_likelihood(peer, run.get_samples())["y"]).reshape(2, 1000, -1)
    draws = {"mu": np.asarray(run.get_samples()["mu"]).reshape(2, 1000)}
    trees = post.to_arviz(), arviz_base.from_dict({"posterior": draws, "log_likelihood": {"y": scores}})
    ours, theirs = (arviz_stats.loo(tree).elpd for tree in trees)
    error = np.hypot(*(loo_error(tree["log_likelihood"]["y"].values) for tree in trees))
    assert abs(ours - theirs) < 4.5 * error


def loo_error(scores):
    """The Monte Carlo error of the sum of importance-sampling estimates, by the delta method."""
    influence = special.softmax(-scores, (0, 1)).sum(-1, keepdims=True) * scores[..., 0].size
    return influence.std() / np.sqrt(diagnose(influence).ess_bulk[0])


VARIANTS = {
    "polars": pl.from_pandas,
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "nullable": lambda frame: frame.convert_dtypes(),
    "blank outcomes": lambda frame: pd.concat([frame.head(40).assign(y=np.nan), frame]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_same_table_in_another_form_gives_the_same_posterior(frame, post, variant):
    other = ppl.infer(radon, VARIANTS[variant](frame), seed=0)
    assert other.labels["alpha"] == post.labels["alpha"]
    ours, theirs = post.summary().to_pandas(), other.summary().to_pandas()
    error = ours.sd * np.sqrt(1 / ours.ess_bulk + 1 / theirs.ess_bulk)
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * error).all()
    assert (abs(ours.sd - theirs.sd) < 4.5 * error).all()
