"""When did US growth turn calm, and how likely was a rough spell in the year after the data end?

The data are quarterly real GDP in 1959-2009, from the Federal Reserve Bank of St. Louis.
Needs: pip install statsmodels
"""

import numpy as np
from statsmodels.datasets import macrodata

import ppl
from ppl import dist

table = macrodata.load_pandas().data
growth = np.append(100 * np.diff(np.log(table.realgdp)), [np.nan] * 4)  # blanks ask for a forecast


def economy(growth):
    mean = ppl.sample("mean", dist.Normal(0, 2))
    volatility = ppl.sample("volatility", dist.Ordered(dist.HalfNormal(2), 2))
    transition = ppl.sample("transition", dist.Dirichlet(1 + 8 * np.eye(2)))
    rough = ppl.sample("rough", dist.MarkovChain(np.array([0.5, 0.5]), transition, len(growth)))
    ppl.observe("growth", dist.Normal(mean, volatility[rough]), growth)


post = ppl.infer(economy, {"growth": growth}, seed=0)
print(post.summary("mean", "volatility", "transition"), end="\n\n")
rough, year = post.mean("rough"), table.year.to_numpy()[1:]
start = next(year[t] for t in range(len(year)) if rough[t : t + 20].max() < 0.5)
low, high = np.quantile(post.predict(seed=0)["growth"][..., -4:].sum(-1), [0.05, 0.95])
print(f"The first five calm years in a row began in {start:.0f}.")
print(f"A year on, growth is rough with probability {rough[-1]:.2f}; that year's total is {low:.1f}% to {high:.1f}%.")
