"""Which pump fails most often? A Gibbs sweep written by hand, with a Metropolis step, beside the automatic fit.

The data are ten pumps at a nuclear plant, from Gaver and O'Muircheartaigh (1987).
"""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

failures = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
hours = np.array([94.32, 15.72, 62.88, 125.76, 5.24, 31.44, 1.048, 1.048, 2.096, 10.48])  # in thousands


def pumps(hours, failures):
    alpha = ppl.sample("alpha", dist.Exponential(1))
    beta = ppl.sample("beta", dist.Gamma(0.1, 1))
    with ppl.plate("pump", range(1, 11)):
        rate = ppl.sample("rate", dist.Gamma(alpha, beta))
        ppl.observe("failures", dist.Poisson(rate * hours), failures)


sweep = ppl.Gibbs(
    {
        "rate": lambda now: dist.Gamma(now["alpha"] + failures, now["beta"] + hours),
        "beta": lambda now: dist.Gamma(0.1 + 10 * now["alpha"], 1 + now["rate"].sum()),
        "alpha": ppl.Metropolis(lambda now: {"alpha": dist.LogNormal(jnp.log(now["alpha"]), 0.6)}),
    }
)
for title, method in ("By hand", sweep), ("Automatic", "auto"):
    post = ppl.infer(pumps, {"hours": hours, "failures": failures}, method=method, seed=0)
    worst = post.mean("rate").argmax()
    print(f"{title}: pump {worst + 1} is worst, with {post.mean('rate')[worst]:.1f} failures in 1,000 hours.")
    print(post.summary("alpha", "beta"), end="\n\n")
