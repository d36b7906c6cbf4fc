"""How likely was O-ring damage on the cold morning of the Challenger launch?

The data are the 23 earlier shuttle flights, from Dalal, Fowlkes and Hoadley (1989).
"""

import jax

import ppl
from ppl import dist

flights = {
    "fahrenheit": [66, 70, 69, 68, 67, 72, 73, 70, 57, 63, 70, 78, 67, 53, 67, 75, 70, 81, 76, 79, 75, 76, 58],
    "damaged": [0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1],
}


def o_rings(fahrenheit, damaged):
    at_70 = ppl.sample("at_70", dist.Normal(0, 2.5))
    slope = ppl.sample("slope", dist.Normal(0, 1))
    ppl.observe("damaged", dist.Bernoulli(logits=at_70 + slope * (fahrenheit - 70)), damaged)
    ppl.deterministic("risk_at_31", jax.nn.sigmoid(at_70 + slope * (31 - 70)))


post = ppl.infer(o_rings, flights, seed=0)
print(post.plan, post.summary(), sep="\n\n")
