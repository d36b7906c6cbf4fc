"""Checks shared by the tests of closed forms."""

import jax
import numpy as np

from ppl.core.data import bind
from ppl.structure.checks import checked_model
from ppl.structure.probes import probe


def traced(model, data=None):
    return checked_model(model, bind(model, data))


def log_joint(factors, scope):
    return sum(float(factor.log_density(scope)) for factor in factors)


def assert_identity(model, data, post, name):
    """log p(y) = log p(x, y) - log p(x | y), at random values x of the only latent."""
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        whole = traced(model, data)
        for _ in range(3):
            x = post.exact[name].sample(rng)
            height = log_joint(whole.factors, whole.scope({name: x})) - post.exact[name].log_prob(x).sum()
            np.testing.assert_allclose(post.log_evidence, height, rtol=1e-9, atol=1e-9)


def assert_conditional(model, data, name, block):
    """The same for the conditional that `block(traced model)` builds, at random values of every latent."""
    rng = np.random.default_rng(0)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        found, finite = block(whole := traced(model, data)), 0
        for _ in range(6):
            scope = probe(whole, rng)
            if np.isfinite(joint := log_joint(found.absorbed, scope)):
                own = scope(found.follows).log_prob(scope(whole.latents[name].node)).sum()
                np.testing.assert_allclose(scope(found.log_marginal), joint - own, rtol=1e-9, atol=1e-9)
                finite += 1
    assert finite
