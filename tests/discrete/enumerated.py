"""Truth by brute force: the joint density at every combination of the latents' values."""

import itertools

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import binom

import ppl


def enumerate_states(model, ranges):
    """Each latent's value in each joint state, the states' probabilities, and the log of their total.

    `ranges` maps each name to the values of one element and the latent's shape.
    """
    each = [
        [np.reshape(state, shape).astype(int) for state in itertools.product(values, repeat=int(np.prod(shape)))]
        for values, shape in ranges.values()
    ]
    states = [dict(zip(ranges, state)) for state in itertools.product(*each)]
    logs = np.nan_to_num([float(log_joint(model, state)) for state in states], nan=-np.inf, neginf=-np.inf)
    return {name: np.array([state[name] for state in states]) for name in ranges}, softmax(logs), logsumexp(logs)


def log_joint(model, values):
    sites = ppl.handlers.trace(ppl.handlers.substitute(model, values))().values()
    return sum(
        np.sum(site.value if site.kind == "factor" else site.distribution.log_prob(np.asarray(site.value)))
        for site in sites
        if site.kind != "deterministic"
    )


def assert_counts(counts, total, probabilities):
    """No count of independent draws is in the far tails of its binomial distribution."""
    probabilities = np.clip(probabilities, 0, 1)
    tails = np.minimum(binom.cdf(counts, total, probabilities), binom.sf(counts - 1, total, probabilities))
    assert tails.min() > 1e-6 / np.size(counts), (counts / total, probabilities)


def assert_joint_draws(post, states, probabilities):
    drawn = np.hstack([post[name].reshape(np.prod(post[name].shape[:2]), x[0].size) for name, x in states.items()])
    known = np.hstack([x.reshape(len(x), x[0].size) for x in states.values()])
    places = {tuple(row): place for place, row in enumerate(known.tolist())}
    counts = np.bincount([places[tuple(row)] for row in drawn.tolist()], minlength=len(known))
    assert_counts(counts, len(drawn), probabilities)
