"""Comparing draws with independent truth, within Monte Carlo error."""

import contextlib
import json
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

import ppl
from ppl.diagnostics import diagnose

SHARED = Path(__file__).parents[2] / "shared"


def assert_mean(draws, truth, errors=4.5, slack=1e-9):
    """The mean of `(chains, draws, ...)` is within some standard errors, and the rounding of `truth`, of it."""
    draws = np.asarray(draws, float)
    flat = draws.reshape(*draws.shape[:2], -1)
    ess = np.nan_to_num(np.fmin(*diagnose(flat)[1:]), nan=flat[..., 0].size).reshape(draws.shape[2:])
    error = draws.std((0, 1)) / np.sqrt(ess)
    miss = np.abs(draws.mean((0, 1)) - truth)
    assert np.all(miss <= errors * error + slack), f"mean {draws.mean((0, 1))}, truth {truth}, error {error}"


def assert_moments(post, name, mean, sd):
    """A converged fit's draws have this mean and sd, which are given to about four digits."""
    assert post.converged
    assert_mean(post[name] - np.asarray(mean), 0, slack=5e-3 * np.asarray(sd))
    assert_mean(((post[name] - np.asarray(mean)) / sd) ** 2, 1, slack=0.01)


def quadrature(log_density, *grids):
    """The mean and sd of each coordinate, and the log of the integral, on evenly spaced grids."""
    points = np.meshgrid(*grids, indexing="ij")
    heights = log_density(*points)
    weights = np.exp(heights - heights.max())
    log_total = heights.max() + np.log(weights.sum() * np.prod([grid[1] - grid[0] for grid in grids]))
    weights /= weights.sum()
    means = [(weights * x).sum() for x in points]
    return [(mean, np.sqrt((weights * (x - mean) ** 2).sum())) for x, mean in zip(points, means)], log_total


def midpoints(low, high, n=2000):
    return low + (np.arange(n) + 0.5) * (high - low) / n


def fit_or_loud(*args, **kwargs):
    """A converged fit, or None if there was an error or a warning that says why not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ppl.ConvergenceWarning)
        try:
            post = ppl.infer(*args, **kwargs)
        except ppl.ModelError:
            return None
    assert post.converged != any(warning.category is ppl.ConvergenceWarning for warning in caught)
    return post if post.converged else None


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def shared(path):
    if not (SHARED / "data" / path).exists():
        pytest.skip(f"needs ../shared/data/{path}, which is not part of the repository")
    return json.loads((SHARED / "data" / path).read_text())
