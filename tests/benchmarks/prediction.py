"""Time `predict` and `log_likelihood` beside NumPyro's, compiling included. Run: python tests/benchmarks/prediction.py

Each figure is from a new process, after its fit, on 4,000 draws of a multilevel regression in float64. NumPyro is given
draws of the same shapes. "Extra" is the growth of the process's peak memory, less the size of the result.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time

import jax
import numpy as np

GROUPS, DRAWS = 20, 4000


def table(rows, seed):
    rng = np.random.default_rng(seed)
    group, x = np.arange(rows) % GROUPS, rng.normal(size=rows)
    return {"group": group, "x": x, "y": np.sin(group) + 0.5 * x + rng.normal(size=rows)}


def ours(call, new):
    import ppl
    from ppl import dist

    def model(group, x, y=None):
        mu, beta = (ppl.sample(name, dist.Normal(0, 10)) for name in ("mu", "beta"))
        tau, sigma = (ppl.sample(name, dist.HalfNormal(1)) for name in ("tau", "sigma"))
        alpha = ppl.sample("alpha", dist.Normal(mu, tau), size=GROUPS)
        ppl.observe("y", dist.Normal(alpha[group] + beta * x, sigma), y)

    post = ppl.infer(model, table(len(new["y"]), 0), chains=4, draws=DRAWS // 4, seed=0)
    dict(post)  # both libraries start with their draws in hand
    if call == "predict":
        return lambda: post.predict({"group": new["group"], "x": new["x"]}, seed=0)["y"]
    return lambda: post.log_likelihood(new)["y"]


def theirs(call, new):
    import numpyro
    from numpyro import distributions as dist

    def model(group, x, y=None):
        mu, beta = (numpyro.sample(name, dist.Normal(0, 10)) for name in ("mu", "beta"))
        tau, sigma = (numpyro.sample(name, dist.HalfNormal(1)) for name in ("tau", "sigma"))
        alpha = numpyro.sample("alpha", dist.Normal(mu, tau), sample_shape=(GROUPS,))
        numpyro.sample("y", dist.Normal(alpha[group] + beta * x, sigma), obs=y)

    numpyro.enable_x64()
    rng, key = np.random.default_rng(0), jax.random.key(0)
    draws = {name: rng.uniform(0.5, 1, DRAWS) for name in ("mu", "beta", "tau", "sigma")}
    draws = jax.device_put(draws | {"alpha": rng.normal(size=(DRAWS, GROUPS))})
    if call == "predict":
        return lambda: numpyro.infer.Predictive(model, draws)(key, new["group"], new["x"])["y"]
    return lambda: numpyro.infer.log_likelihood(model, draws, **new)["y"]


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(library, call, rows):
    run = {"ppl": ours, "numpyro": theirs}[library](call, table(rows, 1))
    before, start = peak(), time.perf_counter()
    result = np.asarray(run())
    seconds, after = time.perf_counter() - start, peak()
    assert result.size == DRAWS * rows
    return seconds, after / 1e6, max(0, after - before - result.nbytes) / 1e6


def in_new_process(*case):
    command = [sys.executable, __file__, "--one", *map(str, case)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--repeats", type=int, default=3, help="processes for each median")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(*options.one[:2], int(options.one[2]))))
        return
    print("| Call | Rows | ppl, s | NumPyro, s | Ratio | Peak (extra) MB, ppl | NumPyro |\n" + "|---" * 7 + "|")
    for call in "predict", "log_likelihood":
        for rows in options.rows:
            a, b = (
                list(map(statistics.median, zip(*(in_new_process(side, call, rows) for _ in range(options.repeats)))))
                for side in ("ppl", "numpyro")
            )
            memory = " | ".join(f"{total:.0f} ({extra:.0f})" for _, total, extra in (a, b))
            print(f"| {call} | {rows:,} | {a[0]:.3f} | {b[0]:.3f} | {a[0] / b[0]:.2f} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
