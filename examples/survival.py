"""Does 6-mercaptopurine prolong remission in leukaemia? Twelve patients had not relapsed when last seen.

The data are weeks in remission, from Freireich and others (1963), as given by Gehan (1965).
"""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

placebo = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]
relapsed = [6, 6, 6, 7, 10, 13, 16, 22, 23]
censored = [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
trial = {
    "arm": ["placebo"] * 21 + ["6-MP"] * 21,
    "weeks": placebo + relapsed + censored,
    "last_seen": [np.inf] * 30 + censored,
}


def remission(arm, last_seen, weeks=None):
    shape = ppl.sample("shape", dist.LogNormal(0, 0.5))
    with ppl.plate("arm", arm.categories):
        scale = ppl.sample("scale", dist.LogNormal(3, 1.5))
        ppl.deterministic("median", scale * jnp.log(2) ** (1 / shape))
    ppl.observe("weeks", dist.Censored(dist.Weibull(scale[arm], shape), high=last_seen), weeks)


post = ppl.infer(remission, trial, seed=0)
print(post.summary("shape", "median"), end="\n\n")
weeks = post.predict({"arm": ["6-MP", "placebo"], "last_seen": [np.inf, np.inf]}, seed=0)["weeks"]
treated, untreated = (weeks > 26).mean((0, 1))
print(f"Remission lasts half a year for {treated:.0%} of patients on 6-MP, and {untreated:.0%} on placebo.")
