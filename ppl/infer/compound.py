"""Predictive distributions in closed form, from an exact posterior."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl import dist
from ppl.exact.carrying import Carried, resumed
from ppl.plan.choice import routes
from ppl.results.marginals import Marginals, elementwise
from ppl.structure.forms import Forms, Unproved
from ppl.structure.graph import Scope, value_of
from ppl.structure.model import Latent
from ppl.structure.tracing import Traced


def marginals(model: Traced, carried: Carried) -> Marginals:
    """The marginals of a predictive trace with the posterior in place of its priors."""
    updated = resumed(replace(model, missing=dict.fromkeys(model.observed, 0)), carried)
    return Marginals(next(routes(replace(updated, missing={}), "auto")))


def closed_forms(model: Traced, carried: Carried) -> dict[str, Any]:
    """The marginal distribution of each element of the observed sites that have one."""
    known, found = marginals(model, carried), {}
    for name in model.observed:
        latent = model.latents[name]
        if latent.parents <= set(known) and len(latent.parents) == 1:
            with suppress(Unproved):
                found[name] = _compound(latent, model.latents[min(latent.parents)], known).expand(latent.prior.shape)
        if name in known and name not in found:
            found[name] = known[name] if latent.event_shape else elementwise(known[name])
    return found


def _compound(child: Latent, parent: Latent, known: Marginals) -> Any:
    """Binomial with a Beta chance is beta-binomial; Poisson with a multiple of a Gamma rate is negative binomial."""
    d, prior = child.prior.distribution, known[parent.name]
    trials = type(d) in (dist.Bernoulli, dist.Binomial) and "probs" in d.parameters and type(prior) is dist.Beta
    if not trials and (type(d), type(prior)) != (dist.Poisson, dist.Gamma):
        raise Unproved("no rule covers this pair")
    index, multiple = Forms([parent.node], Scope())(d.parameters["probs" if trials else "rate"]).monomial()
    if np.any(index < 0) or (trials and np.any(multiple != 1)):
        raise Unproved("the parameter is not the latent")
    a, b = (np.broadcast_to(x, parent.node.shape).ravel()[index] for x in prior.parameters.values())
    if not trials:
        return dist.NegativeBinomial(successes=a, probs=b / (b + multiple))
    if type(d) is dist.Bernoulli:
        return dist.Bernoulli(a / (a + b))
    if d.total_count.inputs:
        raise Unproved("the number of trials is not known")
    return dist.BetaBinomial(a, b, value_of(d.total_count))
