"""Time and memory on large data, each in a new process: `python tests/benchmarks/scale.py [names]`."""

import resource
import subprocess
import sys
import time

import numpy as np


def job(name, n):
    import jax.numpy as jnp

    import ppl
    from ppl import dist, observe, sample

    rng = np.random.default_rng(0)
    if name == "exact":
        x = rng.normal(size=(n, 20))
        y = x @ rng.normal(size=20) + rng.normal(size=n)

        def model(x, y):
            sd = jnp.sqrt(sample("v", dist.InverseGamma(2, 2)))
            observe("y", dist.Normal(x @ sample("b", dist.Normal(0, 10 * sd), size=20), sd), y)

        start = time.perf_counter()
        np.linalg.lstsq(x, y)
        print(f"{'lstsq':18} {n:9,} {time.perf_counter() - start:6.2f} s")
        return lambda: ppl.infer(model, {"x": x, "y": y}, seed=0), "b"
    x, group = rng.normal(size=(n, 5)), rng.integers(1000, size=n)
    signal, noise = x @ [1, -1, 0.5, 0, 0.2], rng.normal(size=n)

    def varying_intercept(y):
        a = sample("a", dist.Normal(sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))), size=1000)
        mean = a[group] + x @ sample("b", dist.Normal(0, 5), size=5)
        observe("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), y)

    def logistic(y):
        observe("y", dist.Bernoulli(logits=x @ sample("b", dist.Normal(0, 5), size=5)), y)

    def mixture(y):
        z = sample("z", dist.Bernoulli(sample("w", dist.Beta(2, 2))), size=n)
        mu, sigma = sample("mu", dist.Ordered(dist.Normal(0, 5), 2)), sample("sigma", dist.HalfNormal(2), size=2)
        observe("y", dist.Normal(mu[z], sigma[z]), y)

    def markov_chain(y):
        z = sample("z", dist.MarkovChain(np.full(2, 0.5), sample("transition", dist.Dirichlet(np.ones(2)), size=2), n))
        observe("y", dist.Normal(sample("mu", dist.Ordered(dist.Normal(0, 5), 2))[z], 1), y)

    model, y, site = {
        "varying_intercept": (varying_intercept, rng.normal(size=1000)[group] + signal + noise, "a"),
        "logistic": (logistic, rng.logistic(size=n) < signal, "b"),
        "mixture": (mixture, 3 * (rng.random(n) < 0.3) + noise, "mu"),
        "markov_chain": (markov_chain, 3 * (np.cumsum(rng.random(n) < 0.05) % 2) + noise, "mu"),
    }[name]
    return lambda: ppl.infer(model, {"y": y}, seed=0, progress=False), site


SIZES = {"exact": [10**6], "markov_chain": [10**4, 10**5]}
SIZES |= {name: [10**5, 10**6] for name in ("varying_intercept", "logistic", "mixture")}

if len(sys.argv) == 3 and sys.argv[2].isdigit():
    fit, site = job(sys.argv[1], int(sys.argv[2]))
    start = time.perf_counter()
    post = fit()
    post.mean(site)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{sys.argv[1]:18} {int(sys.argv[2]):9,} {seconds:6.2f} s {peak:5.2f} GB  converged: {post.converged}")
else:
    for name in sys.argv[1:] or SIZES:
        for size in SIZES[name]:
            subprocess.run([sys.executable, __file__, name, str(size)], check=True)
