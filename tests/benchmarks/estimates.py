"""Time `find_map` and the variational fit beside NumPyro's SVI, on `wells` and `diamonds`.

    python tests/benchmarks/estimates.py ../shared [--seeds 3]

Each timing is a new process, and runs from after the library's import to the answer, compiling included. The goal is
the mode within 0.01 posterior sd, or the means within 0.1. NumPyro is first tuned with the truth in hand, over
learning rates, schedules and lengths; only its shortest run that meets the goal is timed.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

GOALS = {"mode": 0.01, "means": 0.1}
LENGTHS = [100 * 2**n for n in range(11)]
RATES = (0.3, 0.1, 0.03, 0.01)


def with_ppl(name, data, task, seed):
    import models

    import ppl

    started, model = time.perf_counter(), getattr(models, name)
    if task == "mode":
        fit = ppl.find_map(model, data, seed=seed)
        answer = dict(fit)
    else:
        fit = ppl.infer(model, data, method="variational", seed=seed, progress=False)
        answer = {site: fit.mean(site) for site in fit}
    assert fit.converged
    return time.perf_counter() - started, answer


def with_numpyro(name, data, task, seed, rate, steps, particles):
    import jax
    import numpyro
    import optax
    import with_numpyro as models
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_feasible

    numpyro.enable_x64()
    started, model = time.perf_counter(), getattr(models, name)
    kind = autoguide.AutoDelta if task == "mode" else autoguide.AutoMultivariateNormal
    guide = kind(model, init_loc_fn=init_to_feasible)
    optimizer = optax.adam(optax.exponential_decay(rate, steps, 0.1 if task == "mode" else 0.01), b2=0.99)
    svi = SVI(model, guide, optimizer, Trace_ELBO(particles))
    # The median of a Gaussian guide is its mean, but for the slight skew of a scale.
    answer = jax.device_get(guide.median(svi.run(jax.random.key(seed), steps, progress_bar=False, **data).params))
    return time.perf_counter() - started, answer


def true_mode(name, data):
    """By Newton's method on NumPyro's density, which owes nothing to `ppl`."""
    import jax
    import numpyro
    import with_numpyro as models
    from jax.flatten_util import ravel_pytree
    from numpyro.infer.util import log_density

    numpyro.enable_x64()
    x, unravel = ravel_pytree(reference(name, "mean"))

    def height(x):
        return log_density(getattr(models, name), (), data, unravel(x))[0]

    step = jax.jit(lambda x: x - jax.numpy.linalg.solve(jax.hessian(height)(x), jax.grad(height)(x)))
    for _ in range(10):
        x = step(x)
    return unravel(x)


def reference(name, statistic):
    import suite

    return {site: np.array(summary[statistic]) for site, summary in suite.load(name)[1].items()}


def miss(name, answer, truth):
    """The largest error, in posterior sd."""
    errors = [np.abs(np.asarray(answer[site]) - truth[site]) / sd for site, sd in reference(name, "sd").items()]
    return float(np.max(np.concatenate(errors, axis=None)))


def tuned(name, data, task, truth):
    """The rate, steps and particles of NumPyro's cheapest run that meets the goal; or None."""
    for length in LENGTHS:
        for particles in (1,) if task == "mode" else (1, 8):
            for rate in RATES:
                setting = rate, length // particles, particles
                if miss(name, with_numpyro(name, data, task, 0, *setting)[1], truth) <= GOALS[task]:
                    return setting
    return None


def in_new_process(shared, *job):
    command = [sys.executable, __file__, str(shared), "--job", json.dumps(job)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--models", nargs="+", default=["wells", "diamonds"])
    parser.add_argument("--tasks", nargs="+", default=list(GOALS), choices=list(GOALS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.path.insert(0, str(options.shared / "benchmarks"))
    import suite

    if options.job:
        library, name, *rest = options.job
        seconds, answer = (with_ppl if library == "ppl" else with_numpyro)(name, suite.load(name)[0], *rest)
        print(json.dumps([seconds, {site: np.asarray(x).tolist() for site, x in answer.items()}]))
        return
    for name in options.models:
        data = suite.load(name)[0]
        for task in options.tasks:
            truth = true_mode(name, data) if task == "mode" else reference(name, "mean")
            medians = {}
            for library, setting in {"ppl": (), "numpyro": tuned(name, data, task, truth)}.items():
                if setting is None:
                    print(f"{name} {task}: {library} misses the goal with up to {LENGTHS[-1]:,} gradients")
                    continue
                runs = [in_new_process(options.shared, library, name, task, s, *setting) for s in range(options.seeds)]
                medians[library] = np.median([seconds for seconds, _ in runs])
                worst = max(miss(name, answer, truth) for _, answer in runs)
                print(f"{name} {task}: {library} {medians[library]:.2f} s, worst error {worst:.2g} sd", *setting)
            if len(medians) == 2:
                print(f"{name} {task}: ppl takes {medians['ppl'] / medians['numpyro']:.2f} of the time", flush=True)


if __name__ == "__main__":
    main()
