"""You pick the left door, and the host, who never reveals the car, opens the right one. Should you switch?"""

import jax.numpy as jnp

import ppl
from ppl import dist

DOORS = ["left", "middle", "right"]
HOST = jnp.array([[0, 0.5, 0.5], [0, 0, 1], [0, 1, 0]])  # for each place of the car, the door that he opens


def game():
    car = ppl.sample("car", dist.Categorical([1 / 3] * 3, labels=DOORS))
    ppl.sample("opened", dist.Categorical(HOST[car], labels=DOORS))


stay, switch, _ = ppl.infer(ppl.condition(game, {"opened": "right"}), seed=0).exact["car"].probs
print(f"Staying wins with probability {stay:.3f}, and switching with {switch:.3f}.")
