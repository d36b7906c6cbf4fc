"""Which models are timed and against whom. Their data are in the folder given to `compare.py --data`."""

import json
import os
from pathlib import Path

import numpy as np

# The peers that come anywhere near the lead on each model.
RIVALS = {
    "eight_schools": ["numpyro", "nutpie", "jags"],
    "pumps": ["numpyro", "nutpie", "jags"],
    "capture": ["numpyro", "numpyro_dense", "nutpie"],
    "seeds": ["numpyro", "numpyro_dense", "nutpie"],
    "garch": ["numpyro", "numpyro_dense"],
    "hmm": ["numpyro_dense", "jags"],
    "mixture": ["numpyro", "numpyro_dense", "nutpie"],
    "wells": ["numpyro_dense", "nutpie_low_rank"],
    "radon": ["nutpie"],
    "diamonds": ["numpyro_dense", "nutpie_low_rank"],
}


def load(name):
    """Return a model's arguments, and the reference summary of each compared variable."""
    stored = json.loads(Path(os.environ["PPL_BENCHMARK_DATA"], f"{name}.json").read_text())
    return {key: np.array(value) for key, value in stored["data"].items()}, stored["reference"]
