"""Coaching seemed to add 28 points at school A. How much of that should we believe?

The data are the estimated effects on SAT scores in eight schools, from Rubin (1981).
"""

import ppl
from ppl import dist

trials = {
    "school": list("ABCDEFGH"),
    "effect": [28, 8, -3, 7, -1, 1, 18, 12],
    "error": [15, 10, 16, 11, 9, 11, 10, 18],
}


def schools(school, error, effect=None):
    mu = ppl.sample("mu", dist.Normal(0, 5))
    tau = ppl.sample("tau", dist.HalfCauchy(5))
    with ppl.plate("school", school.categories):
        theta = ppl.sample("theta", dist.Normal(mu, tau))
    ppl.observe("effect", dist.Normal(theta[school], error), effect)


post = ppl.infer(schools, trials, seed=0)
print(post.plan, post.summary(), sep="\n\n")
ninth = post.predict({"school": ["I"], "error": [10]}, seed=0)["theta"][..., -1]
print(f"\nSchool A's effect is about {post.mean('theta')[0]:.0f} points.")
print(f"Coaching would help at a ninth school with probability {(ninth > 0).mean():.2f}.")
