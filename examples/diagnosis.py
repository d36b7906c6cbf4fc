"""A smoker is short of breath and has an abnormal X-ray. What is the cause?

This is the fictitious chest clinic of Lauritzen and Spiegelhalter (1988).
"""

import jax.numpy as jnp

import ppl
from ppl import dist


def clinic():
    asia = ppl.sample("asia", dist.Bernoulli(0.01))
    smoker = ppl.sample("smoker", dist.Bernoulli(0.5))
    tuberculosis = ppl.sample("tuberculosis", dist.Bernoulli(jnp.where(asia, 0.05, 0.01)))
    cancer = ppl.sample("cancer", dist.Bernoulli(jnp.where(smoker, 0.1, 0.01)))
    bronchitis = ppl.sample("bronchitis", dist.Bernoulli(jnp.where(smoker, 0.6, 0.3)))
    either = tuberculosis | cancer
    ppl.sample("xray", dist.Bernoulli(jnp.where(either, 0.98, 0.05)))
    ppl.sample("breathless", dist.Bernoulli(jnp.array([[0.1, 0.8], [0.7, 0.9]])[either, bronchitis]))


post = ppl.infer(ppl.condition(clinic, {"smoker": 1, "xray": 1, "breathless": 1}), seed=0)
for disease in "tuberculosis", "cancer", "bronchitis":
    print(f"P({disease}) = {post.mean(disease):.4f}")
print(f"P(cancer and bronchitis) = {post.exact['cancer', 'bronchitis'][1, 1]:.4f}")
