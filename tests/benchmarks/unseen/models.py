"""Six models of other kinds than the main suite's, as a user writes them."""

import jax
import jax.numpy as jnp

import ppl
from ppl import dist


def crossed(subject, item, x, y):
    intercept, slope = ppl.sample("intercept", dist.Normal(0, 10)), ppl.sample("slope", dist.Normal(0, 10))
    by_subject = ppl.sample(
        "by_subject", dist.Normal(0, ppl.sample("sd_subject", dist.HalfNormal(1))), subject.max() + 1
    )
    by_item = ppl.sample("by_item", dist.Normal(0, ppl.sample("sd_item", dist.HalfNormal(1))), item.max() + 1)
    mean = intercept + slope * x + by_subject[subject] + by_item[item]
    ppl.observe("y", dist.Normal(mean, ppl.sample("sigma", dist.HalfNormal(2))), y)


def item_response(correct):
    people, items = correct.shape
    ability = ppl.sample("ability", dist.Normal(0, 1), size=people)
    level, spread = ppl.sample("level", dist.Normal(0, 2)), ppl.sample("spread", dist.HalfNormal(2))
    difficulty = ppl.sample("difficulty", dist.Normal(level, spread), size=items)
    sharpness = ppl.sample("sharpness", dist.LogNormal(0, ppl.sample("variety", dist.HalfNormal(0.5))), size=items)
    ppl.observe("correct", dist.Bernoulli(logits=sharpness * (ability[:, None] - difficulty)), correct)


def growth(tree, age, girth):
    typical, spread = ppl.sample("typical", dist.Normal(5, 1)), ppl.sample("spread", dist.HalfNormal(0.5))
    limit = ppl.sample("limit", dist.LogNormal(typical, spread), size=tree.max() + 1)
    middle, pace = ppl.sample("middle", dist.Normal(700, 300)), ppl.sample("pace", dist.LogNormal(6, 1))
    mean = limit[tree] * jax.nn.sigmoid((age - middle) / pace)
    ppl.observe("girth", dist.Normal(mean, ppl.sample("sigma", dist.HalfNormal(20))), girth)


def arma(y):
    mu, sigma = ppl.sample("mu", dist.Normal(0, 10)), ppl.sample("sigma", dist.HalfCauchy(2.5))
    phi, theta = ppl.sample("phi", dist.Uniform(-1, 1)), ppl.sample("theta", dist.Uniform(-1, 1))

    def advance(forecast, value):
        return mu + phi * value + theta * (value - forecast), forecast

    ppl.observe("y", dist.Normal(jax.lax.scan(advance, mu + phi * mu, y)[1], sigma), y)


def gaussian_process(x, y):
    length, height = ppl.sample("length", dist.InverseGamma(5, 5)), ppl.sample("height", dist.HalfNormal(2))
    sigma = ppl.sample("sigma", dist.HalfNormal(1))
    kernel = height**2 * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    ppl.observe("y", dist.MultivariateNormal(0.0, kernel + sigma**2 * jnp.eye(len(x))), y)


def raw_years(year, y):
    intercept, trend = ppl.sample("intercept", dist.Normal(0, 1000)), ppl.sample("trend", dist.Normal(0, 1))
    ppl.observe("y", dist.StudentT(4, intercept + trend * year, ppl.sample("sigma", dist.HalfNormal(5))), y)
