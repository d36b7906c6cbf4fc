"""Bayesian networks, against published marginals and brute force."""

import jax.numpy as jnp
import numpy as np
import pytest
from enumerated import assert_counts
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import compilations, shared

import ppl
from ppl import dist

DOORS = ["left", "middle", "right"]


def monty():
    prize = ppl.sample("prize", dist.Categorical(np.ones(3) / 3, labels=DOORS))
    choice = ppl.sample("choice", dist.Categorical(np.ones(3) / 3, labels=DOORS))
    allowed = (jnp.arange(3) != prize) & (jnp.arange(3) != choice)
    ppl.sample("opened", dist.Categorical(allowed / allowed.sum(), labels=DOORS))


def network(nodes):
    def model():
        values = {}
        for node in nodes:
            probs = jnp.asarray(node["table"])[tuple(values[parent] for parent in node["parents"])]
            values[node["name"]] = ppl.sample(node["name"], dist.Categorical(probs, labels=node.get("states")))

    return model


@pytest.mark.parametrize(
    ("handler", "truth", "evidence"), [(ppl.condition, [1 / 3, 2 / 3, 0], 1 / 6), (ppl.do, [1 / 3] * 3, 1)]
)
def test_monty_hall(handler, truth, evidence):
    post = ppl.infer(handler(monty, {"choice": "left", "opened": "right"}), seed=0)
    np.testing.assert_allclose(post.exact["prize"].probs, truth, atol=1e-12)
    assert post.exact["prize"].labels == tuple(DOORS)
    assert post.log_evidence == pytest.approx(np.log(evidence))


def test_impossible_evidence_names_its_site():
    with pytest.raises(ppl.ModelError, match="opened"):
        ppl.infer(ppl.condition(monty, {"choice": "left", "opened": "left"}))


def test_an_infinite_weight_names_its_site():
    with pytest.raises(ppl.ModelError, match="'bonus' has infinite weight"):
        ppl.infer(lambda: ppl.factor("bonus", jnp.where(ppl.sample("a", dist.Bernoulli(0.3)), jnp.inf, 0)))


@pytest.mark.parametrize("name", ["asia", "child", "insurance", "alarm", "hepar2", "win95pts", "andes"])
def test_published_networks_match_without_compiling(name):
    known = shared(f"networks/{name}.json")
    with compilations() as compiled:
        post = ppl.infer(ppl.condition(network(known["nodes"]), known["evidence"]), seed=0)
        for node, truth in known["marginals"].items():
            np.testing.assert_allclose(post.exact[node].probs, truth, atol=1e-6)
            assert_counts(np.bincount(post[node].ravel(), minlength=len(truth)), post[node].size, truth)
    assert not compiled


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.integers(2, 7), st.sampled_from([0, 0.3]))
def test_random_networks_match_enumeration(seed, size, zeros):
    rng = np.random.default_rng(seed)
    counts, names = rng.choice([1, 2, 2, 3, 3, 4], size), [f"x{i}" for i in range(size)]
    roles = ["free", *rng.choice(["free", "free", "free", "seen", "set"], size - 1)]
    roles, picks = rng.permutation(roles), rng.integers(counts)
    nodes, joint = [], np.ones(counts)
    for i in range(size):
        parents = rng.permutation(i)[: rng.integers(4)].tolist()
        table = rng.random(counts[[*parents, i]]) * (rng.random(counts[[*parents, i]]) >= zeros)
        table[..., 0] += table.sum(-1) == 0
        table /= table.sum(-1, keepdims=True)
        nodes.append({"name": names[i], "parents": [names[j] for j in parents], "table": table})
        if roles[i] != "set":
            joint = np.einsum(joint, range(size), table, [*parents, i], range(size))
    joint = joint[tuple(slice(None) if role == "free" else pick for role, pick in zip(roles, picks))]
    chosen = {role: {x: pick for x, own, pick in zip(names, roles, picks) if own == role} for role in ("seen", "set")}
    model = ppl.do(ppl.condition(network(nodes), chosen["seen"]), chosen["set"])
    if not joint.any():
        with pytest.raises(ppl.ModelError, match=r"x[0-9]"):
            ppl.infer(model)
        return
    post, free = ppl.infer(model, draws=500, seed=seed), [x for x, role in zip(names, roles) if role == "free"]
    assert post.log_evidence == pytest.approx(np.log(joint.sum()), abs=1e-10)
    joint /= joint.sum()
    for axis, name in enumerate(free):
        np.testing.assert_allclose(post.exact[name].probs, np.einsum(joint, range(len(free)), [axis]), atol=1e-12)
    axes = rng.permutation(len(free))[:3].tolist()
    table = post.exact[tuple(free[axis] for axis in axes)]
    np.testing.assert_allclose(table, np.einsum(joint, range(len(free)), axes), atol=1e-12)
    cells = np.ravel_multi_index([post[name].ravel() for name in free], joint.shape)
    assert_counts(np.bincount(cells, minlength=joint.size), cells.size, joint.ravel())


def test_a_bad_row_is_an_error_only_if_it_can_be_reached():
    def model(chance):
        fault = ppl.sample("fault", dist.Bernoulli(chance))
        ppl.observe("gauge", dist.Categorical(jnp.array([[0.8, 0.2], [0.5, 0.7]])[fault]), np.ones(8, int))

    assert ppl.infer(model, {"chance": np.zeros(8)}).log_evidence == pytest.approx(8 * np.log(0.2))
    with pytest.raises(ppl.ModelError, match=r"gauge.*fault = 1"):
        ppl.infer(model, {"chance": np.r_[np.zeros(7), 1e-30]})
