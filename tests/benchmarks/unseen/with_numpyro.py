"""The same posteriors as a NumPyro expert writes them: covariates centred, effects non-centred where that helps."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints


def crossed(subject, item, x, y):
    def effects(name, index):  # centred is faster here: every group has much data
        return sample(f"by_{name}", dist.Normal(0, sample(f"sd_{name}", dist.HalfNormal(1))).expand([index.max() + 1]))

    mean = sample("intercept", dist.Normal(0, 10)) + sample("slope", dist.Normal(0, 10)) * x
    mean += effects("subject", subject)[subject] + effects("item", item)[item]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=y)


def item_response(correct):
    people, items = correct.shape
    ability = sample("ability", dist.Normal().expand([people]))
    level, spread = sample("level", dist.Normal(0, 2)), sample("spread", dist.HalfNormal(2))
    difficulty = sample("difficulty", dist.Normal(level, spread).expand([items]))
    raw = sample("raw", dist.Normal().expand([items]))
    sharpness = deterministic("sharpness", jnp.exp(sample("variety", dist.HalfNormal(0.5)) * raw))
    sample("correct", dist.Bernoulli(logits=sharpness * (ability[:, None] - difficulty)), obs=correct)


def growth(tree, age, girth):
    typical, spread = sample("typical", dist.Normal(5, 1)), sample("spread", dist.HalfNormal(0.5))
    limit = deterministic(
        "limit", jnp.exp(5 + sample("log", dist.Normal(typical - 5, spread).expand([tree.max() + 1])))
    )
    middle = deterministic("middle", 700 + 300 * sample("raw_middle", dist.Normal()))
    pace = deterministic("pace", jnp.exp(6 + sample("raw_pace", dist.Normal())))
    mean = limit[tree] * jax.nn.sigmoid((age - middle) / pace)
    sample("girth", dist.Normal(mean, sample("sigma", dist.HalfNormal(20))), obs=girth)


def arma(y):
    mu, sigma = sample("mu", dist.Normal(0, 10)), sample("sigma", dist.HalfCauchy(2.5))
    phi, theta = sample("phi", dist.Uniform(-1, 1)), sample("theta", dist.Uniform(-1, 1))
    _, forecast = jax.lax.scan(lambda f, value: (mu + phi * value + theta * (value - f), f), mu + phi * mu, y)
    sample("y", dist.Normal(forecast, sigma), obs=y)


def gaussian_process(x, y):
    length, height = sample("length", dist.InverseGamma(5, 5)), sample("height", dist.HalfNormal(2))
    kernel = height**2 * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    kernel += sample("sigma", dist.HalfNormal(1)) ** 2 * jnp.eye(len(x))
    sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), kernel), obs=y)


def raw_years(year, y):
    level, trend = sample("level", dist.ImproperUniform(constraints.real, (), ())), sample("trend", dist.Normal(0, 1))
    factor("prior", dist.Normal(0, 1000).log_prob(deterministic("intercept", level - trend * year.mean())))
    sample("y", dist.StudentT(4, level + trend * (year - year.mean()), sample("sigma", dist.HalfNormal(5))), obs=y)
