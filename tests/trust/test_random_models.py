"""On random models, the density is NumPyro's, and every rewrite of it is exact.

The long form is `PPL_RANDOM_MODELS=3500 pytest -s tests/trust/test_random_models.py`.
"""

import itertools
import math
import os
from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, seed, settings
from model_strategy import FEW, MANY, RandomModel, random_models
from scipy import special, stats

import ppl
from ppl.crosscheck.translation import site_densities
from ppl.exact import families
from ppl.exact.direct import Direct
from ppl.exact.elimination import Elimination
from ppl.exact.reduction import reduce_data
from ppl.plan.choice import routes
from ppl.plan.finding import Finder
from ppl.structure.checks import checked_model
from ppl.structure.forms import Unproved
from ppl.structure.graph import variable
from ppl.structure.probes import probe

MODELS = int(os.environ.get("PPL_RANDOM_MODELS", 60))
MOST_ENUMERATED = 81

# The short form covers each kind of rewrite, whichever models a release of Hypothesis draws from the seed.
EVERY_KIND = """\
def model():
    scale = jnp.sqrt(ppl.sample("variance", dist.InverseGamma(3, 2)))
    ppl.observe("y", dist.Normal(ppl.sample("mean", dist.Normal(0, scale), size=3)[group], scale), blanked(reals))
    ppl.observe("v", dist.Poisson(1 + ppl.sample("switch", dist.Bernoulli(0.3), size=3)[group]), counts)
"""


def joint(model, values, factors=None):
    scope = model.scope(values)
    return sum(float(factor.log_density(scope)) for factor in (model.factors if factors is None else factors))


def assert_close(found, expected, subject):
    assert found == pytest.approx(expected, rel=1e-7, abs=1e-6), (subject, found, expected)


def conditional_draw(block, values, rng):
    """A draw of the block given `values`, and its log-density under the normalised distribution that drew it."""
    scope = block.model.scope({name: values[name] for name in block.given})
    if isinstance(block, Direct):
        d = scope(block.follows).expand(block.latent.prior.shape)
        return {block.latent.name: (x := d.sample(rng))}, d.log_prob(x).sum()
    draws = block.transform(node := variable("noise", (block.noise_size,), float))

    def at(noise):
        scope.values = {key: x for key, x in scope.values.items() if "noise" not in key.inputs} | {node: noise}
        return scope(draws)

    if isinstance(block, Elimination):
        return (drawn := at(rng.random(node.shape))), log_mass(block, drawn, scope)
    # A Gaussian block is an affine map of its noise, whose columns give the Jacobian.
    flat = [np.concatenate([np.ravel(x) for x in at(e).values()]) for e in np.eye(node.size + 1, node.size, -1)]
    noise = rng.standard_normal(node.shape)
    return at(noise), stats.norm.logpdf(noise).sum() - np.linalg.slogdet(np.array(flat[1:]) - flat[0])[1]


def log_mass(block, drawn, scope):
    """The product, over the buckets, of each variable's normalised table given its neighbours."""
    states, total = {}, 0.0
    for name, x in block.variables.items():
        options = x.value(np.arange(x.states)[:, None]) if x.whole else None
        states[name] = (
            np.flatnonzero((options == drawn[name].ravel()).all(1)) if x.whole else drawn[name].ravel() - x.low
        )
    for bucket, table in zip(block.buckets, scope(block.joints)):
        own, elements = states[bucket.name], np.arange(table.shape[-1])
        table = table[:, *(states[name][index] for name, index in bucket.neighbours.items()), elements]
        if bucket.name in block.chains:
            prior = scope(block.chains[bucket.name].distribution)
            paths = np.array([own, *itertools.product(range(len(table)), repeat=len(own))])
            weights = prior.log_prob(paths) + table[paths, elements].sum(1)
            total += weights[0] - special.logsumexp(weights[1:])
        else:
            total += special.log_softmax(table, 0)[own, elements].sum()
    return total


def every_state(block):
    """All the joint states of a discrete block, or none if they are many."""
    shapes = {name: x.latent.node.shape for name, x in block.variables.items()}
    if math.prod(x.count ** math.prod(shapes[name]) for name, x in block.variables.items()) > MOST_ENUMERATED:
        return []
    each = [
        x.low + np.array(list(np.ndindex(*[x.count] * math.prod(shapes[name])))) for name, x in block.variables.items()
    ]
    return [{name: x.reshape(shapes[name]) for name, x in zip(shapes, state)} for state in itertools.product(*each)]


def conditionals(model):
    finder = Finder(model)
    for names in finder.components([name for name, latent in model.latents.items() if latent.discrete]):
        try:
            yield Elimination(model, [model.latents[name] for name in names], finder.factors_of(names)), model.factors
        except Unproved:
            continue
    finder.separate()
    yield from ((block, list(finder.factors)) for block in finder.conditionals(finder.remaining))


def check_density(function, model, values):
    expected = joint(model, values)
    if not model.missing.keys() & model.latents.keys():
        assert_close(float(ppl.log_density(function, None, values)), expected, "log_density")
    theirs = sum(map(float, site_densities(ppl.to_numpyro(function), model, values).values()))
    if expected == -np.inf:
        assert theirs < -700  # NumPyro raises a probability of 0 to the smallest float
    else:
        assert theirs == pytest.approx(expected, rel=1e-6, abs=1e-5), ("NumPyro", theirs, expected)


def check_conditionals(model, reduced, values, rng):
    """joint = conditional * marginal at two draws of the block, against the model as written."""
    for block, factors in conditionals(reduced):
        rest = [factor for factor in factors if factor not in block.absorbed]
        marginal = joint(reduced, values, [*rest, block.marginal])
        if isinstance(block, Elimination) and (states := every_state(block)):
            assert_close(marginal, special.logsumexp([joint(model, values | state) for state in states]), block.names)
            yield "enumerated"
        if not np.isfinite(marginal):
            assert joint(model, values) == -np.inf, block.names
            continue
        for _ in range(2):
            drawn, own = conditional_draw(block, values, rng)
            assert_close(marginal + own, joint(model, values | drawn), block.names)
        yield type(block).__name__


def check_route(model, route, values, rng):
    """log p(rest, y) = log p(blocks, rest, y) - log p(blocks | rest, y)."""
    values = {name: values[name] for name in route.target.space.names}
    collapsed = float(route.target.log_joint(model.scope(values)))
    if collapsed == -np.inf:
        return
    for block in route.blocks:
        drawn, own = conditional_draw(block, values, rng)
        values, collapsed = values | drawn, collapsed + own
        yield f"route with {type(block).__name__}"
    assert_close(collapsed, joint(model, values), [block.names for block in route.blocks])
    yield from (word for word in ("sufficient", "counted") if any(word in note for note in route.notes))


def check(case):
    """Check one model, and return what kinds of rewrite it exercised."""
    function, rng = case.function(), np.random.default_rng(case.seed)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        model = checked_model(function, {})
        scope = probe(model, rng, radius=1.0)
        values = {name: np.array(scope(latent.node)) for name, latent in model.latents.items()}
        check_density(function, model, values)
        reduced = reduce_data(model)[0]
        assert_close(joint(reduced, values), joint(model, values), "sufficient statistics")
        try:
            seen = set(check_conditionals(model, reduced, values, rng))
            for route in routes(model, "auto"):
                seen |= set(check_route(model, route, values, rng))
        except ppl.ModelError as error:
            if "Flat" not in case.source or "improper" not in str(error):
                raise
            return {"improper"}
    return seen | {"missing"} if model.missing else seen


def test_random_models_keep_their_density_through_every_rewrite():
    seen, sources = Counter(), set()

    @seed(0)
    @settings(
        max_examples=MODELS,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @example(RandomModel(EVERY_KIND, MANY, seed=0))
    @given(random_models())
    def run(case):
        seen.update(check(case))
        sources.add((case.source, case.rows))

    run()
    print(f"{len(sources)} distinct models: {dict(sorted(seen.items()))}")
    assert {
        "Conjugate",
        "Gaussian",
        "Elimination",
        "enumerated",
        "missing",
        "sufficient",
        "route with Scale",
    } <= seen.keys()


def test_the_checks_notice_a_wrong_conditional(monkeypatch):
    case = RandomModel(
        'def model(): ppl.observe("y", dist.Poisson(ppl.sample("rate", dist.Gamma(3, 2))), counts)', FEW, seed=0
    )
    assert "Conjugate" in check(case)
    monkeypatch.setitem(families.RATE_RULES, (ppl.dist.Poisson, "rate"), (1, lambda d, y: (y, 1.01 * d.rate)))
    with pytest.raises(AssertionError, match="rate"):
        check(case)
