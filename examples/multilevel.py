"""How does a firm's investment follow its market value, and what would a firm outside the table invest?

The data are 11 US firms in 1935-1954, from Grunfeld (1958). Needs: pip install statsmodels
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import grunfeld

import ppl
from ppl import dist


def investment(firm, value, invest=None):
    mu = ppl.sample("mu", dist.Normal(0, 10))
    tau = ppl.sample("tau", dist.HalfNormal(2))
    sigma = ppl.sample("sigma", dist.HalfNormal(1))
    elasticity = ppl.sample("elasticity", dist.Normal(0, 2))
    with ppl.plate("firm", firm.categories):
        level = ppl.sample("level", dist.Normal(mu, tau))
    ppl.observe("invest", dist.LogNormal(level[firm] + elasticity * np.log(value / 1000), sigma), invest)


post = ppl.infer(investment, grunfeld.load_pandas().data, seed=0)
print(post.summary(), end="\n\n")
new = pd.DataFrame({"firm": ["IBM", "another firm"], "value": 1000})
for firm, draws in zip(new.firm, post.predict(new, seed=0)["invest"].T):
    low, high = np.quantile(draws, [0.05, 0.95])
    print(f"At a value of 1,000, {firm} invests between {low:.0f} and {high:.0f} (90% interval).")
