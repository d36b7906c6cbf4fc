"""Simulation-based calibration of every route: `python tests/trust/calibration.py --sets 500 [ROUTE ...]`.

Draw parameters from the prior and data given them. If a fit is the posterior, the true value of any quantity ranks
uniformly among its draws. A fit that ignores the data also passes on the parameters, so the log-likelihood is ranked
too. The truth and the log-likelihood come from NumPy and SciPy, and owe nothing to `ppl`.
"""

import argparse
import contextlib
import sys
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import ppl
from ppl import dist
from ppl.infer.samplers import Ladder

KEPT = 99  # draws ranked against: few beside the 400 effective ones of a converged fit, so nearly independent
LEVEL = 0.001  # the chance that a correct route fails


class Conjugate:
    """A regression with unknown variance, a rate and a simplex."""

    x = np.array([-1.0, 0.3, 0.8, 2.0])

    def model(self, y, counts, votes):
        variance = ppl.sample("variance", dist.InverseGamma(3, 2))
        slope = ppl.sample("slope", dist.Normal(1, jnp.sqrt(variance)))
        ppl.observe("y", dist.Normal(slope * self.x, jnp.sqrt(variance)), y)
        ppl.observe("counts", dist.Poisson(ppl.sample("rate", dist.Gamma(1.5, 0.8)) * np.array([0.4, 1.5])), counts)
        ppl.observe("votes", dist.Multinomial(6, ppl.sample("shares", dist.Dirichlet(np.array([0.7, 1.5, 3])))), votes)

    def simulate(self, rng):
        variance, rate, shares = 2 / rng.gamma(3), rng.gamma(1.5) / 0.8, rng.dirichlet([0.7, 1.5, 3])
        slope = rng.normal(1, variance**0.5)
        y, counts = rng.normal(slope * self.x, variance**0.5), rng.poisson(rate * np.array([0.4, 1.5]))
        truth = {"variance": variance, "slope": slope, "rate": rate, "shares": shares}
        return truth, {"y": y, "counts": counts, "votes": rng.multinomial(6, shares)}

    def log_likelihood(self, variance, slope, rate, shares, y, counts, votes):
        regression = stats.norm.logpdf(y, slope * self.x, variance**0.5).sum(1)
        return regression + stats.poisson.logpmf(counts, rate * [0.4, 1.5]).sum(1) + np.log(shares) @ votes


class HiddenChain:
    """A hidden Markov chain, whose levels another discrete latent stretches."""

    initial, levels = np.array([0.6, 0.3, 0.1]), np.array([-1.0, 0.2, 1.5])
    transition = np.array([[0.7, 0.2, 0.1], [0.05, 0.6, 0.35], [0.4, 0.1, 0.5]])

    def model(self, y):
        wide = ppl.sample("wide", dist.Bernoulli(0.3))
        state = ppl.sample("state", dist.MarkovChain(self.initial, self.transition, 4))
        ppl.observe("y", dist.Normal(jnp.asarray(self.levels)[state] * (1 + wide), 0.8), y)

    def simulate(self, rng):
        wide, state = rng.binomial(1, 0.3), [rng.choice(3, p=self.initial)]
        for _ in range(3):
            state.append(rng.choice(3, p=self.transition[state[-1]]))
        return {"wide": wide, "state": state}, {"y": rng.normal(self.levels[state] * (1 + wide), 0.8)}

    def log_likelihood(self, wide, state, y):
        return stats.norm.logpdf(y, self.levels[state] * (1 + wide), 0.8).sum(1)


class Mixture:
    """Waiting times, of which an unknown share are longer by an unknown factor."""

    def model(self, y):
        share = ppl.sample("share", dist.Beta(2, 3))
        rate = ppl.sample("rate", dist.Gamma(4, 2))
        factor = ppl.sample("factor", dist.LogNormal(1.2, 0.4))
        slow = ppl.sample("slow", dist.Bernoulli(share), size=5)
        ppl.observe("y", dist.Gamma(3, rate / (1 + slow * factor)), y)

    def simulate(self, rng):
        share, rate, factor = rng.beta(2, 3), rng.gamma(4) / 2, rng.lognormal(1.2, 0.4)
        slow = rng.binomial(1, share, 5)
        y = rng.gamma(3, (1 + slow * factor) / rate)
        return {"share": share, "rate": rate, "factor": factor, "slow": slow}, {"y": y}

    def log_likelihood(self, share, rate, factor, slow, y):
        return stats.gamma.logpdf(y, 3, scale=(1 + slow * factor) / rate).sum(1)


class Schools:
    """Gaussian group effects with an unknown scale: a funnel."""

    errors = np.array([0.4, 0.7, 1.1, 1.8])

    def model(self, y):
        mu, tau = ppl.sample("mu", dist.Normal(0, 2)), ppl.sample("tau", dist.HalfNormal(1.5))
        ppl.observe("y", dist.Normal(ppl.sample("effect", dist.Normal(mu, tau), size=4), self.errors), y)

    def simulate(self, rng):
        mu, tau = rng.normal(0, 2), abs(rng.normal(0, 1.5))
        effect = rng.normal(mu, tau, 4)
        return {"mu": mu, "tau": tau, "effect": effect}, {"y": rng.normal(effect, self.errors)}

    def log_likelihood(self, mu, tau, effect, y):
        return stats.norm.logpdf(y, effect, self.errors).sum(1)


class Clinics:
    """The same funnel under a skewed likelihood, so that the effects cannot be integrated out."""

    def model(self, y):
        tau = ppl.sample("tau", dist.HalfNormal(1))
        ppl.observe("y", dist.Gamma(3, jnp.exp(-ppl.sample("effect", dist.Normal(0, tau), size=4))), y)

    def simulate(self, rng):
        effect = rng.normal(0, tau := abs(rng.normal()), 4)
        return {"tau": tau, "effect": effect}, {"y": rng.gamma(3, np.exp(effect))}

    def log_likelihood(self, tau, effect, y):
        return stats.gamma.logpdf(y, 3, scale=np.exp(effect)).sum(1)


class Skewed:
    """A bounded and a positive parameter with no closed form, and too few data to make either Gaussian."""

    def model(self, y):
        scale, shape = ppl.sample("scale", dist.Beta(2, 3)), ppl.sample("shape", dist.Gamma(3, 1))
        ppl.observe("y", dist.Gamma(1 + shape, 1 / scale), y)

    def simulate(self, rng):
        scale, shape = rng.beta(2, 3), rng.gamma(3)
        return {"scale": scale, "shape": shape}, {"y": rng.gamma(1 + shape, scale, 4)}

    def log_likelihood(self, scale, shape, y):
        return stats.gamma.logpdf(y, 1 + shape, scale=scale).sum(1)


def lopsided(now):
    """A proposal that drifts, and often leaves the support."""
    return {
        "scale": dist.LogNormal(jnp.log(now["scale"]) - 0.05, 0.3),
        "shape": dist.LogNormal(jnp.log(now["shape"]) + 0.1, 0.5),
    }


@dataclass(frozen=True)
class Route:
    """A problem, how to fit it, and the words that the plan gives for each named site if the route ran."""

    problem: Any
    method: Any
    plan: dict[str, str]
    setting: Callable[[], Any] = contextlib.nullcontext

    def ran(self, plan):
        said = {name: f"{d.method}: {d.reason}" for d in plan.decisions for name in d.names}
        return all(words in said[name] for name, words in self.plan.items())


def no_proposal_fits():
    """On its own, "auto" gives up on independence proposals only for models too large to refit hundreds of times."""
    return mock.patch.object(Ladder, "_independence", lambda self: iter(()))


_SWEEP = {"share": "gibbs: Drawn from its full", "rate": "gibbs: Drawn from its full", "slow": "gibbs: Drawn in each"}

ROUTES = {
    "exact": Route(Conjugate(), "auto", dict.fromkeys(["variance", "slope", "rate", "shares"], "exact:")),
    "elimination": Route(HiddenChain(), "auto", {"wide": "exact:", "state": "exact:"}),
    "summed-out": Route(Mixture(), "auto", {"slow": "collapsed:"}),
    "collapsed": Route(Schools(), "auto", {"mu": "collapsed:", "effect": "collapsed:"}),
    "standardised": Route(Clinics(), "auto", {"effect": "Standardised: effect"}),
    "gibbs-walk": Route(Mixture(), ppl.Gibbs({"factor": ppl.Metropolis()}), _SWEEP | {"factor": "A random walk"}),
    "gibbs-nuts": Route(Mixture(), "gibbs", _SWEEP | {"factor": "no-U-turn sampler, within the sweep"}),
    "independence": Route(Skewed(), "metropolis", {"scale": "Independence Metropolis"}),
    "random-walk": Route(Skewed(), ppl.Metropolis(), {"scale": "A random walk"}),
    "own-proposal": Route(Skewed(), ppl.Metropolis(lopsided), dict.fromkeys(["scale", "shape"], "your proposal")),
    "nuts": Route(Skewed(), "hmc", {"scale": "no-U-turn"}),
    "fixed-length": Route(Skewed(), "auto", {"scale": "a length of trajectory"}, no_proposal_fits),
    "importance": Route(Skewed(), "importance", {"scale": "importance:"}),
    "rejection": Route(Skewed(), "rejection", {"scale": "rejection:"}),
}


@dataclass(frozen=True)
class Calibration:
    """Every fit is ranked, whether or not it converged or kept to the route."""

    ranks: dict[str, np.ndarray]  # for each quantity, one number in (0, 1) per data set
    unconverged: int
    diverted: int  # fits that ended on another route

    @property
    def worst(self):
        """The least p-value, times the number of tests, and its quantity."""
        p, name = min((uniformity(ranks), name) for name, ranks in self.ranks.items())
        return min(1.0, p * len(self.ranks)), name

    @property
    def passed(self):
        sets = len(self.ranks["log-likelihood"])
        return self.worst[0] > LEVEL and max(self.unconverged, self.diverted) <= sets / 10

    def __str__(self):
        p, name = self.worst
        counts = f"{self.unconverged} unconverged, {self.diverted} on another route"
        return f"{'passed' if self.passed else 'FAILED'}: p = {p:.2g} (least for {name}), {counts}"


def uniformity(ranks):
    """A p-value from three tests: of the whole distribution, and of the mean and the spread of the normal scores."""
    z, n = special.ndtri(ranks), len(ranks)
    spread = min(stats.chi2.cdf(z @ z, n), stats.chi2.sf(z @ z, n))
    return 3 * min(stats.kstest(ranks, "uniform").pvalue, 2 * stats.norm.sf(abs(z.sum()) / n**0.5), 2 * spread)


def rank(rng, truth, draws):
    """Uniform on (0, 1) if the truth is one more draw. Ties, which discrete quantities have, are broken at random."""
    tied = np.isclose(draws, truth, rtol=1e-12, atol=0)
    return (np.sum((draws < truth) & ~tied) + rng.random() * (tied.sum() + 1)) / (len(draws) + 1)


def quantities(problem, values, data):
    """Each element of each latent, and the log-likelihood, from values of shape (draws, elements)."""
    elements = {
        name + f"[{i}]" * (x.shape[1] > 1): column for name, x in values.items() for i, column in enumerate(x.T)
    }
    return elements | {"log-likelihood": problem.log_likelihood(**values, **data)}


def calibrate(name, sets, seed=0):
    route, ranks, unconverged, diverted = ROUTES[name], {}, 0, 0
    for index in range(sets):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode()), index])
        truth, data = route.problem.simulate(rng)
        with route.setting(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ppl.ConvergenceWarning)
            post = ppl.infer(route.problem.model, data, method=route.method, seed=rng.integers(2**32), progress=False)
        unconverged, diverted = unconverged + (not post.converged), diverted + (not route.ran(post.plan))
        values = {}
        for site, value in truth.items():
            draws = post[site].reshape(-1, np.size(value))
            values[site] = np.vstack([np.ravel(value), draws[:: len(draws) // KEPT][:KEPT]])
        for quantity, x in quantities(route.problem, values, data).items():
            ranks.setdefault(quantity, []).append(rank(rng, x[0], x[1:]))
    return Calibration({quantity: np.array(found) for quantity, found in ranks.items()}, unconverged, diverted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="*", metavar="ROUTE", help=f"any of {', '.join(ROUTES)}; all by default")
    parser.add_argument("--sets", type=int, default=500, help="data sets for each route")
    parser.add_argument("--seed", type=int, default=0)
    options, passed = parser.parse_args(), True
    if unknown := set(options.routes) - set(ROUTES):
        parser.error(f"there is no route {min(unknown)!r}")
    for name in options.routes or ROUTES:
        result = calibrate(name, options.sets, options.seed)
        print(f"{name:<13} {options.sets} sets {result}", flush=True)
        passed &= result.passed
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
