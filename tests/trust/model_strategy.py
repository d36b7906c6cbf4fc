"""Random models as source text, so that a failing example can be read and pasted.

In a template, `<kind>` stands for an expression of that kind and `<Kind>` for a latent. A name ending in `_` is a
covariate. Each is expanded at a level: one value, one for each of three groups, or one for each row.
"""

import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import ppl

FEW, MANY = 5, 160  # rows; the second is enough for sufficient statistics and pooling
LEVELS = ("one", "group", "row")

CONSTANTS = {
    "real": "0.4",
    "positive": "1.5",
    "unit": "0.3",
    "simplex": "SHARES",
    "matrix": "MATRIX",
    "vector": "POINT",
}

# The first of each kind keeps conjugacy. Many of the others only look as if they did.
EXPRESSIONS = {
    "real": [
        *["<Real>", "<Real> + <Real> * x_", "1 - 2 * <Real>", "<Real> + design_ @ <Coefficients>"] * 2,
        *["jnp.where(flag_, <Real>, <Real>)", "<Real> + <Positive> * <Real>", "<Real> * <Switch> + x_"],
        *[
            "<Real> * <Real>",
            "jnp.tanh(<Real>)",
            "jnp.maximum(<Real>, 0)",
            "jnp.log(<Positive>)",
            "<Real> / <Positive>",
        ],
        *["<Real> - jnp.mean(<Real>)", "jnp.where(<Real> > 0, <Real>, 0.5)", "<Vector>[..., 0] + <Count> / 4"],
    ],
    "positive": [
        *["<Positive>", "<Positive> * w_"] * 3,
        *[
            "<Positive> ** -0.5",
            "jnp.sqrt(<Positive> * w_)",
            "w_ / <Positive>",
            "jnp.where(flag_, <Positive>, <Positive>)",
        ],
        *["jnp.where(<Switch>, <Positive>, 2.0)", "<Positive> + 0.5", "<Positive> * <Positive>", "<Positive> ** w_"],
        *["jnp.exp(jnp.log(w_) + <Real> / 4)", "jnp.minimum(<Positive>, 1.2)", "<Positive> + <Positive>", "<Unit> * 3"],
    ],
    "unit": [
        *["<Unit>", "1 - <Unit>", "jnp.where(flag_, <Unit>, 1 - <Unit>)"] * 2,
        *["jnp.where(<Switch>, <Unit>, 0.3)", "<Unit> / 2", "<Unit> * <Unit>", "0.1 + 0.8 * <Unit>", "<Unit> ** w_"],
        *["jax.nn.sigmoid(<Real> / 4)", "<Simplex>[..., 0]"],
    ],
    "simplex": [
        "<Simplex>",
        "<Simplex>",
        "<Simplex>[..., ::-1]",
        "(<Simplex> + SHARES) / 2",
        "jax.nn.softmax(<Vector>)",
    ],
    "vector": [
        "<Vector>",
        "<Vector>",
        "2 * <Vector> + POINT",
        "<Vector> @ MATRIX",
        "<Vector>[..., ::-1]",
        "<Vector> ** 2",
    ],
    "matrix": [
        *["<Matrix>", "<Matrix>", "<Matrix> / 2", "<Matrix> + MATRIX", "<Matrix> * MATRIX"],
        "(<Positive>)[..., None, None] * MATRIX",
    ],
}

PRIORS = {
    "Real": [
        *["Normal(<real>, <positive>)", "Normal(<real>, jnp.sqrt(<Positive>))", "Normal(0.2, 2)"] * 3,
        *["StudentT(4, <real>, <positive>)", "Laplace(<real>, <positive>)", "Cauchy(0, <positive>)", "Flat()"],
        *["Truncated(dist.Normal(<Real>, 2), low=-1)", "Uniform(-1, <positive>)"],
    ],
    "Positive": [
        *["Gamma(3, <positive>)", "InverseGamma(3, <positive>)"] * 3,
        *["Gamma(1 + <positive>, 2)", "Exponential(<positive>)", "InverseChiSquared(5, <positive>)", "HalfFlat()"],
        *["HalfNormal(<positive>)", "HalfCauchy(1)", "HalfStudentT(4, <positive>)", "LogNormal(<real>, 0.5)"],
        *["Weibull(<positive>, 2)", "Pareto(0.5, <positive>)", "Truncated(dist.Gamma(3, <Positive>), high=4)"],
    ],
    "Unit": ["Beta(2, 3)", "Beta(1 + <positive>, 2)", "Uniform(0, 1)", "Uniform(0.1, 0.9)", "Uniform(0, <Unit>)"],
    "Simplex": ["Dirichlet(9 * SHARES)", "Dirichlet(1 + 4 * (<simplex>))"],
    "Vector": [
        *["MultivariateNormal(<vector>, <matrix>)", "MultivariateNormal(POINT, precision_matrix=<matrix>)"],
        *[
            "GaussianRandomWalk(<positive>, 3)",
            "MultivariateStudentT(5, <vector>, ROOT)",
            "Ordered(dist.Normal(0, 2), 3)",
        ],
    ],
    "Matrix": ["InverseWishart(7, <matrix>)", "Wishart(7, MATRIX / 7)"],
    # A variance that scales a Gaussian prior as well as the data stays conjugate once the mean is integrated out.
    "Variance": ["InverseGamma(3, 2)", "InverseChiSquared(5, 1)", "Gamma(3, 2)"],
    "Scaled": ["Normal(x_, jnp.sqrt(w_ * <Variance>))"] * 3
    + ["Normal(0, <Variance> ** -0.5)", "Normal(0, <Variance>)"],
    "Covariance": ["InverseWishart(7, MATRIX)"],
    "Centre": ["MultivariateNormal(POINT, <Covariance> / 2)", "MultivariateNormal(POINT, <Covariance> + MATRIX)"],
    "Switch": ["Bernoulli(<unit>)", "Bernoulli(logits=<real>)", "DiscreteUniform(0, 1)"],
    "State": ["Categorical(<simplex>)", "Binomial(2, <unit>)"],
    "Count": ["Poisson(<positive>)", "DiscreteUniform(2, 4)", "Categorical(SHARES, low=1)"],
}

# Each likelihood, under the name of data that lie in its support.
LIKELIHOODS = {
    "reals": [
        *["Normal(<real>, <positive>)", "Normal(<real>, <Positive> ** -0.5)", "Normal(<real>, jnp.sqrt(<Positive>))"]
        * 2,
        *["Normal(<real>, w_)", "Laplace(<real>, <positive>)", "StudentT(2 + <positive>, <real>, 1.5)"],
        "Truncated(dist.Normal(<real>, 2 + <positive>), -4, 5)",
    ],
    "noisy": ["Normal(<Scaled> + x_ * <Scaled>, w_ * jnp.sqrt(<Variance>))", "Normal(<Scaled>, jnp.sqrt(<Variance>))"]
    * 2,
    "clipped": ["Censored(dist.Normal(jnp.tanh(<real>), 1 + <positive>), -1, 1)"],
    "positives": [
        *[
            "Exponential(<positive>)",
            "Gamma(2.5, <positive>)",
            "Gamma(<positive>, <positive>)",
            "HalfNormal(<positive>)",
        ],
        *["InverseGamma(2.5, <positive>)", "LogNormal(<real>, <positive>)", "Weibull(<positive>, 2)"],
        *["Pareto(0.05, <positive>)", "Uniform(0, 9 + <positive>)", "Truncated(dist.Exponential(<Positive>), high=9)"],
    ],
    "shares": ["Beta(<positive>, <positive>)"],
    "flags": ["Bernoulli(<unit>)", "Bernoulli(<unit>)", "Bernoulli(logits=<real>)", "Bernoulli(<Switch> * <Unit>)"],
    "counts": [
        *["Poisson(<positive>)", "Binomial(6, <unit>)"] * 2,
        *["Binomial(6, logits=<real>)", "Geometric(<unit>)", "NegativeBinomial(successes=3, probs=<unit>)"],
        *["NegativeBinomial(mean=<positive>, concentration=<positive>)", "BetaBinomial(<positive>, 2, 6)"],
        *["Truncated(dist.Poisson(<Positive>), high=6)", "Censored(dist.Poisson(1 + <Positive>), high=6)"],
    ],
    "states": ["Categorical(<simplex>)", "Categorical(logits=<vector>)"],
    "tallies": ["Multinomial(4, <simplex>)"],
    "vectors": [
        *["MultivariateNormal(<vector>, <matrix>)", "MultivariateNormal(<vector>, precision_matrix=<matrix>)"],
        "MultivariateNormal(<vector>, scale_tril=<Correlation>)",
        *["MultivariateNormal(<Centre>, <Covariance>)", "MultivariateNormal(<Centre> @ MATRIX, <Covariance>)"],
    ],
}

# What the model may go on to do with data that it has observed, which makes their missing entries latent.
USES = {
    "reals": "Normal({} * 0.5 + <real>, 1.5)",
    "flags": "Normal(<real> * {}, 1.5)",
    "vectors": "Normal({}[:, 0], 2)",
}


@dataclass(frozen=True)
class RandomModel:
    source: str
    rows: int
    seed: int

    def __repr__(self):
        return f'RandomModel("""\\\n{self.source}""", rows={self.rows}, seed={self.seed})'

    def function(self):
        names = {"ppl": ppl, "dist": ppl.dist, "jax": jax, "jnp": jnp, **_data(self.rows, self.seed)}
        exec(self.source, names)
        return names["model"]


def _data(n, seed):
    rng, matrix = np.random.default_rng(seed), np.array([[2, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 1.5]])
    data = {
        "SHARES": np.array([0.2, 0.3, 0.5]),
        "POINT": np.array([0.5, -1, 0.2]),
        "MATRIX": matrix,
        "ROOT": np.linalg.cholesky(matrix),
        "group": rng.integers(3, size=n),
        "reals": rng.uniform(-3, 4, n),
        "noisy": rng.normal(3, 2, n),
        "clipped": rng.normal(size=n).clip(-1, 1),
        "positives": rng.uniform(0.1, 4, n),
        "shares": rng.uniform(0.05, 0.95, n),
        "flags": rng.integers(2, size=n),
        "counts": rng.binomial(6, 0.4, n),
        "states": rng.integers(3, size=n),
        "tallies": rng.multinomial(4, [0.3, 0.3, 0.4], n),
        "vectors": rng.normal(size=(n, 3)),
    }
    for level, shape in zip(LEVELS, [(), (3,), (n,)]):
        # Covariates with few distinct values make rows that can be pooled.
        uniform = (lambda shape: rng.integers(2, size=shape) * 0.7) if seed % 2 else rng.random
        data[f"x_{level}"], data[f"w_{level}"] = 2 * uniform(shape) - 1, 0.6 + uniform(shape)
        data[f"flag_{level}"], data[f"design_{level}"] = rng.random(shape) < 0.5, uniform((*shape, 3))

    def blanked(values, partly=False):
        values = values.astype(float)
        values[([1, 3], 0) if partly else [1, 3]] = np.nan
        return values

    return data | {"blanked": blanked}


class _Writer:
    def __init__(self, draw, rows):
        self.draw, self.rows, self.lines, self.latents = draw, rows, [], []

    def choose(self, options):
        return self.draw(st.sampled_from(options))

    def expand(self, template, level, depth):
        template = re.sub(r"\b(x|w|flag|design)_(?!\w)", rf"\1_{level}", template)
        return re.sub(r"<(\w+)>", lambda match: self.fill(match[1], level, depth), template)

    def fill(self, kind, level, depth):
        if kind.islower():
            constant = depth <= 0 or len(self.latents) > 5 or self.choose([True] + [False] * (3 * depth - 2))
            return CONSTANTS[kind] if constant else f"({self.expand(self.choose(EXPRESSIONS[kind]), level, depth)})"
        if kind == "Coefficients":
            return self.latent("Real", "group", depth)
        if kind in ("Variance", "Covariance"):
            known = [name for name, other, _ in self.latents if other == kind]
            return known[0] if known else self.latent(kind, "one", depth)
        if kind == "Correlation":
            return self.declare(kind, "one", f"LKJCholesky(3, {self.expand('1 + <positive>', 'one', depth - 1)})")
        levels = {"one": ["one"], "group": ["one", "group"], "row": ["one", "one", "group", "group", "row"]}[level]
        own = self.choose(["row", "row", *levels] if level == "row" and kind in ("Switch", "State") else levels)
        own = "group" if own == "row" and kind in ("Matrix", "Vector", "Centre") else own
        name = self.latent(kind, own, depth)
        if (own, level) != ("group", "row"):
            return name
        index = self.choose(["group"] * 5 + ["<State>", "<Switch>", "2 - group"] if kind != "State" else ["group"])
        return f"{name}[{self.expand(index, level, depth - 1) if depth > 0 else 'group'}]"

    def latent(self, kind, level, depth):
        known = [name for name, *key in self.latents if key == [kind, level]]
        if known and (depth <= 0 or self.choose([True, False])):
            return self.choose(known)
        if (kind, level, self.rows) == ("State", "row", FEW) and self.choose([True, False]):
            return self.declare(kind, "chain", f"MarkovChain(SHARES, {self.latent('Simplex', 'group', 0)}, {FEW})")
        priors = [p for p in PRIORS[kind] if depth > 0 or not re.search("<[A-Z]", p)] or PRIORS[kind]
        priors = [p for p in priors if "Flat" not in p or level == "one"]
        return self.declare(kind, level, self.expand(self.choose(priors), level, depth - 1))

    def declare(self, kind, level, prior):
        name = f"{kind.lower()}{len(self.latents)}"
        size = {"group": 3, "row": self.rows}.get(level)
        plated = size and self.choose([True, False])
        line = f'{name} = ppl.sample("{name}", dist.{prior}{f", size={size}" if size and not plated else ""})'
        self.lines.append(f'with ppl.plate("{level}", {size}): {line}' if plated else line)
        self.latents.append((name, kind, level))
        return name

    def observe(self, name):
        data, template = self.choose([(data, t) for data, templates in LIKELIHOODS.items() for t in templates])
        likelihood, used = self.expand(template, "row", 2), data in USES and "Truncated" not in template
        values = [data, data, data, f"blanked({data})", *["blanked(vectors, True)"] * (data == "vectors")]
        self.lines.append(f'{name} = ppl.observe("{name}", dist.{likelihood}, {(value := self.choose(values))})')
        if used and value != data and self.choose([True, False]):
            child = self.expand(USES[data].format(name), "row", 1)
            self.lines.append(f'ppl.observe("{name}_child", dist.{child}, reals[::-1])')


@st.composite
def random_models(draw):
    rows = draw(st.sampled_from([FEW, FEW, MANY]))
    writer = _Writer(draw, rows)
    for name in ["y", "v"][: writer.choose([1, 1, 2])]:
        writer.observe(name)
    extra = writer.choose([None] * 6 + ["factor", "childless"])
    if extra == "factor":
        writer.lines.append(writer.expand('ppl.factor("penalty", -jnp.sum(<real> ** 2) / 9)', "group", 1))
    if extra == "childless" or not writer.latents:
        writer.declare("Real", "group", writer.expand("Normal(<real>, <positive>)", "group", 1))
    source = "def model():\n" + "".join(f"    {line}\n" for line in writer.lines)
    return RandomModel(source, rows, draw(st.integers(0, 999)))
