"""Time all the marginals of Bayesian networks in ppl and in pgmpy: python tests/benchmarks/networks.py FOLDER [NAME...]

Each time runs from the tables to the last marginal, on the first fit in a fresh process. Imports are not counted.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def with_ppl():
    import jax.numpy as jnp

    import ppl

    def marginals(network):
        def model():
            values = {}
            for node in network["nodes"]:
                probs = jnp.asarray(node["table"])[tuple(values[parent] for parent in node["parents"])]
                values[node["name"]] = ppl.sample(node["name"], ppl.dist.Categorical(probs, labels=node["states"]))

        post = ppl.infer(ppl.condition(model, network["evidence"]), seed=0)
        return {name: post.exact[name].probs for name in network["marginals"]}

    return marginals


def with_pgmpy():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    def marginals(network):
        model, states = DiscreteBayesianNetwork(), {node["name"]: node["states"] for node in network["nodes"]}
        model.add_nodes_from(states)
        for node in network["nodes"]:
            name, parents, table = node["name"], node["parents"], np.array(node["table"])
            model.add_edges_from((parent, name) for parent in parents)
            columns, labels = table.reshape(-1, table.shape[-1]).T, {x: states[x] for x in (name, *parents)}
            model.add_cpds(TabularCPD(name, len(columns), columns, parents, table.shape[:-1], labels))
        query = VariableElimination(model).query
        return {name: query([name], network["evidence"], show_progress=False).values for name in network["marginals"]}

    return marginals


def measure(tool, network):
    """The seconds taken, and the largest error in any marginal."""
    marginals, start = tool(), time.perf_counter()
    found = marginals(network)
    seconds = time.perf_counter() - start
    return seconds, max(np.abs(found[name] - truth).max() for name, truth in network["marginals"].items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JSON files, each with nodes, evidence and marginals")
    parser.add_argument("names", nargs="*", help="the networks to time; all by default")
    options = parser.parse_args()
    paths = [options.folder / f"{name}.json" for name in options.names] or options.folder.glob("*.json")
    networks = {path.stem: json.loads(path.read_text()) for path in paths}
    print("| Network | Nodes | ppl, s | pgmpy, s | ppl / pgmpy | ppl's error | pgmpy's error |\n" + "|---" * 7 + "|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, network in sorted(networks.items(), key=lambda item: len(item[1]["nodes"])):
            ours, theirs = (pool.submit(measure, tool, network).result() for tool in (with_ppl, with_pgmpy))
            times = f"{ours[0]:.3f} | {theirs[0]:.3f} | {ours[0] / theirs[0]:.2f}"
            print(f"| {name} | {len(network['nodes'])} | {times} | {ours[1]:.0e} | {theirs[1]:.0e} |", flush=True)


if __name__ == "__main__":
    main()
