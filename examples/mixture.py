"""Parts from two machines went into one bin. What share came from each, and which made a part of 11.5 mm?

The data are simulated: 70% of the lengths around 10 mm, and the rest around 13 mm.
"""

import numpy as np

import ppl
from ppl import dist

rng = np.random.default_rng(0)
lengths = np.append(rng.normal(np.where(rng.random(199) < 0.7, 10, 13), 0.7), 11.5)


def parts(length):
    share = ppl.sample("share", dist.Dirichlet(np.ones(2)))
    centre = ppl.sample("centre", dist.Ordered(dist.Normal(11, 3), 2))  # the order tells the machines apart
    sigma = ppl.sample("sigma", dist.HalfNormal(2))
    with ppl.plate("part", len(length)):
        machine = ppl.sample("machine", dist.Categorical(share))
        ppl.observe("length", dist.Normal(centre[machine], sigma), length)


post = ppl.infer(parts, {"length": lengths}, seed=0)
print(post.plan, post.summary("share", "centre", "sigma"), sep="\n\n")
print(f"\nThe part of 11.5 mm came from the second machine with probability {post.mean('machine')[-1]:.2f}.")
