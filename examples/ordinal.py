"""Do older voters place themselves further right? An ordinal outcome, with one of NumPyro's distributions.

The data are from the 1996 American National Election Study. Needs: pip install statsmodels numpyro
"""

from numpyro.distributions import OrderedLogistic
from statsmodels.datasets import anes96

import ppl
from ppl import dist

voters = anes96.load_pandas().data
voters["stance"] = (voters.selfLR - 4).clip(-1, 1) + 1  # left, centre or right


def politics(age, stance=None):
    cuts = ppl.sample("cuts", dist.Ordered(dist.Normal(0, 3), 2))
    per_decade = ppl.sample("per_decade", dist.Normal(0, 1))
    ppl.observe("stance", OrderedLogistic(per_decade * (age - 45) / 10, cuts), stance)


post = ppl.infer(politics, voters, seed=0)
print(post.summary(), end="\n\n")
young, old = (post.predict({"age": [25, 70]}, seed=0)["stance"] == 2).mean((0, 1))
print(f"Right of centre: {young:.0%} of voters aged 25, and {old:.0%} of those aged 70.")
