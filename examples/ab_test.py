"""Does page B convert better than page A? Each day's counts update the saved posterior of the day before.

The data are simulated, with true rates of 10% and 12%. Needs: pip install "ppl-jax[save]"
"""

import tempfile
from pathlib import Path

import numpy as np

import ppl
from ppl import dist


def pages(page, visits, sales=None):
    with ppl.plate("page", page.categories):
        rate = ppl.sample("rate", dist.Beta(1, 1))
    ppl.observe("sales", dist.Binomial(visits, rate[page]), sales)
    ppl.deterministic("b_is_better", rate[1] > rate[0])


rng = np.random.default_rng(0)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "pages.nc"
    for day in range(1, 8):
        today = {"page": ["A", "B"], "visits": [500, 500], "sales": rng.binomial(500, [0.10, 0.12])}
        post = ppl.load(path, pages).update(today) if path.exists() else ppl.infer(pages, today, seed=0)
        post.save(path)
        print(f"Day {day}: B is better with probability {post.mean('b_is_better'):.3f}")
print(post.summary("rate"))
