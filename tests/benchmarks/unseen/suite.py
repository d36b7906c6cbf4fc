"""The simulated data of the six models, and their references. Run this file to remake `references.json`."""

import json
import sys
from pathlib import Path

import numpy as np

REFERENCES = Path(__file__).with_name("references.json")
COMPARED = {
    "crossed": ["intercept", "slope", "sd_subject", "sd_item", "sigma", "by_item"],
    "item_response": ["level", "spread", "variety", "difficulty", "sharpness"],
    "growth": ["typical", "spread", "middle", "pace", "sigma", "limit"],
    "arma": ["mu", "phi", "theta", "sigma"],
    "gaussian_process": ["length", "height", "sigma"],
    "raw_years": ["intercept", "trend", "sigma"],
}
RIVALS = {name: ["numpyro", "numpyro_dense"] for name in COMPARED}


def simulated(name):
    rng = np.random.RandomState(0)  # NumPy promises that this stream never changes
    normal = rng.standard_normal
    if name == "crossed":
        subject, item, x = rng.randint(60, size=1500), rng.randint(25, size=1500), normal(1500)
        y = 2 + 0.5 * x + 0.7 * normal(60)[subject] + 0.4 * normal(25)[item] + normal(1500)
        return {"subject": subject, "item": item, "x": x, "y": y}
    if name == "item_response":
        logits = np.exp(0.3 * normal(20)) * (normal((200, 1)) - normal(20))
        return {"correct": (rng.logistic(size=logits.shape) < logits).astype(int)}
    if name == "growth":
        tree, age = np.repeat(np.arange(12), 7), np.tile(np.linspace(120, 1580, 7), 12)
        limit = 190 * np.exp(0.17 * normal(12))
        return {"tree": tree, "age": age, "girth": limit[tree] / (1 + np.exp((730 - age) / 350)) + 8 * normal(84)}
    if name == "arma":
        shocks, y = 0.5 * normal(301), [0.0]
        for before, now in zip(shocks, shocks[1:]):  # noqa: RUF007
            y.append(0.1 + 0.7 * y[-1] + 0.3 * before + now)
        return {"y": np.array(y[1:])}
    if name == "gaussian_process":
        x = np.sort(rng.uniform(0, 10, 60))
        return {"x": x, "y": np.sin(x) + 0.5 * np.cos(2.3 * x) + 0.3 * normal(60)}
    year = np.arange(1900.0, 2025)
    return {"year": year, "y": -12 + 0.011 * year + 0.4 * rng.standard_t(4, len(year))}


def load(name):
    """A model's arguments, and the reference summary of each compared variable."""
    return simulated(name), json.loads(REFERENCES.read_text())[name]


def reference(name):
    """From a long and cautious NumPyro run."""
    import jax
    import numpyro.infer
    import with_numpyro
    from numpyro.diagnostics import effective_sample_size

    numpyro.enable_x64()
    kernel = numpyro.infer.NUTS(getattr(with_numpyro, name), target_accept_prob=0.9)
    mcmc = numpyro.infer.MCMC(
        kernel, num_warmup=2000, num_samples=25_000, num_chains=4, chain_method="sequential", progress_bar=False
    )
    mcmc.run(jax.random.key(0), **simulated(name))
    found = {}
    for site in COMPARED[name]:
        x = np.asarray(mcmc.get_samples(group_by_chain=True)[site])
        low, high = np.quantile(x, [0.05, 0.95], (0, 1))
        ess = min(np.min(effective_sample_size(1.0 * y)) for y in (x, x < low, x < high))
        summary = {"mean": x.mean((0, 1)), "sd": x.std((0, 1)), "q05": low, "q95": high, "ess": ess}
        found[site] = {key: np.vectorize(lambda v: float(f"{v:.7g}"))(value).tolist() for key, value in summary.items()}
    return found


if __name__ == "__main__":
    known = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else {}
    for name in sys.argv[1:] or COMPARED:
        known[name] = reference(name)
        REFERENCES.write_text(json.dumps(known) + "\n")
