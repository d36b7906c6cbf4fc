"""Does spending on food grow in proportion to income, or more slowly? Leave-one-out compares the two.

The data are 235 Belgian households, from Engel (1857). Needs: pip install statsmodels "ppl-jax[arviz]"
"""

import arviz_stats
import numpy as np
from statsmodels.datasets import engel

import ppl
from ppl import dist


def power_law(income, foodexp=None):
    level = ppl.sample("level", dist.Normal(6, 2))
    power = ppl.sample("power", dist.Normal(1, 1))
    sigma = ppl.sample("sigma", dist.HalfNormal(1))
    ppl.observe("foodexp", dist.LogNormal(level + power * np.log(income / 1000), sigma), foodexp)


models = {"power law": power_law, "proportional": ppl.do(power_law, {"power": 1.0})}
fits = {name: ppl.infer(model, engel.load_pandas().data, seed=0) for name, model in models.items()}
table = arviz_stats.compare({name: post.to_arviz() for name, post in fits.items()})
print(table[["elpd", "elpd_diff", "dse"]].round(1), end="\n\n")
low, high = fits["power law"].interval("power")
print(f"The {table.index[0]} predicts better. The power is {low:.2f} to {high:.2f} (90% interval).")

fits["power law"].plot(kind="predictive").savefig("predictive_check.png")
print("The data are drawn among their replicates in predictive_check.png.")
