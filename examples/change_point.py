"""When did the flow of the Nile drop, and by how much?

The data are the yearly volumes at Aswan in 1871-1970, from Cobb (1978). Needs: pip install statsmodels
"""

import jax.numpy as jnp
from statsmodels.datasets import nile

import ppl
from ppl import dist


def river(year, volume):
    change = ppl.sample("change", dist.DiscreteUniform(1872, 1970))
    before = ppl.sample("before", dist.Normal(1000, 300))
    drop = ppl.sample("drop", dist.Normal(0, 300))
    sigma = ppl.sample("sigma", dist.HalfNormal(300))
    ppl.observe("volume", dist.Normal(jnp.where(year < change, before, before - drop), sigma), volume)


post = ppl.infer(river, nile.load_pandas().data, seed=0)
print(post.summary(), end="\n\n")
chance = (post["change"] == 1899).mean()
print(f"The flow fell by {post.mean('drop') / post.mean('before'):.0%}, in 1899 with probability {chance:.2f}.")
