"""`ppl.graph`: parents, d-separation and the diagram."""

import itertools
from xml.etree import ElementTree

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import compilations

import ppl
from ppl import dist, observe, plate, sample

SVG = "{http://www.w3.org/2000/svg}"


def normal(name, mean=0.0):
    return sample(name, dist.Normal(mean, 1))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.integers(2, 9))
def test_d_separation_matches_networkx(seed, size):
    rng, names, truth = np.random.default_rng(seed), [f"x{i}" for i in range(size)], nx.DiGraph()
    truth.add_nodes_from(names)
    truth.add_edges_from(edge for edge in itertools.combinations(names, 2) if rng.random() < 0.3)

    def model():
        values = {}
        for name in names:
            values[name] = normal(name, sum(values[parent] for parent in truth.predecessors(name)))

    graph = ppl.graph(ppl.condition(model, {name: 0.5 for name in names if rng.random() < 0.3}))
    assert all(graph.parents(name) == set(truth.predecessors(name)) for name in names)
    for _ in range(40):
        a, b, *known = rng.permutation(names)[: rng.integers(2, size + 1)].tolist()
        assert graph.independent(a, b, given=known) == nx.is_d_separator(truth, {a}, {b}, set(known))


def test_deterministic_sites_are_known_once_their_parents_are():
    def model():
        total = ppl.deterministic("total", normal("a") + normal("b"))
        normal("left", total)
        normal("right", ppl.deterministic("copy", total))

    graph = ppl.graph(model)
    assert graph.parents("right") == {"copy"} and graph.parents("copy") == {"total"}
    assert graph.independent("a", "b") and not graph.independent("a", "b", given="copy")
    assert graph.independent("left", "right", given=["a", "b"]) and not graph.independent("left", "right", given="a")
    assert graph.independent(["a", "b"], ["left", "right"], given="total") and not graph.independent("a", "a")


def test_do_cuts_parents_and_condition_does_not():
    def model():
        cause = normal("cause", normal("root"))
        normal("left", cause), normal("right", cause)

    seen, forced = (ppl.graph(handler(model, {"cause": 1.0})) for handler in (ppl.condition, ppl.do))
    assert seen.parents("cause") == {"root"} and forced.parents("cause") == set()
    assert seen.parents("left") == forced.parents("left") == {"cause"}
    assert not seen.independent("root", "left") and seen.independent("root", "left", given=seen.observed)
    assert forced.independent("root", "left") and forced.independent("left", "right")


def test_a_factor_ties_its_parents():
    def model():
        ppl.factor("tie", -((normal("a", normal("root")) - normal("b")) ** 2))

    graph = ppl.graph(model)
    assert graph.parents("tie") == {"a", "b"}
    assert not graph.independent("root", "b") and graph.independent("root", "b", given="a")


@pytest.mark.parametrize("x", [None, [0, 1, 1], [0, np.nan, 1]])
def test_observed_values_that_later_sites_use(x):
    def model(x, table):
        with plate("rows", 3):
            normal("y", table[observe("x", dist.Bernoulli(logits=normal("w")), x)])

    with compilations() as compiled:
        graph = ppl.graph(model, {"x": x, "table": [0.5, 2.0]})
    assert graph.parents("y") == {"x"} and graph.parents("x") == {"w"} and not compiled


def test_data_read_by_python_may_reach_every_later_site():
    def model():
        x = observe("x", dist.Normal(0, 1), 0.5)
        for i in range(int(observe("n", dist.Poisson(jnp.exp(normal("rate"))), 2))):
            normal(f"item{i}", x * i if i else 0.0)

    graph = ppl.graph(model)
    assert [graph.parents(name) for name in ("n", "item0", "item1")] == [{"rate"}, {"n"}, {"n", "x"}]


def test_mistakes_are_named(tmp_path):
    graph = ppl.graph(lambda: normal("a"))
    for call in (lambda: graph.parents("b"), lambda: graph.independent("a", "a", given=["b"])):
        with pytest.raises(ppl.ModelError, match="no site 'b'"):
            call()
    with pytest.raises(ppl.ModelError, match=r"\.svg"):
        graph.save(tmp_path / "model.png")
    with pytest.raises(ppl.ModelError, match="two sites"):
        ppl.graph(lambda: [normal("a"), normal("a")])


def test_plates_hold_their_own_sites_and_no_others():
    def model():
        mu, tau = normal("mu"), normal("tau")
        with plate("outer", 2):
            alpha = normal("alpha", mu)
            with plate("inner", 3):
                beta = normal("beta", alpha[:, None] + tau + normal("noise"))
        side = normal("side", mu)
        with plate("rows", 4):
            observe("y", dist.Normal(beta.sum() + normal("far", side), 1), np.zeros(4))

    picture = ElementTree.fromstring(ppl.graph(model)._repr_svg_())
    places = {text.text: (float(text.get("x")), float(text.get("y"))) for text in picture.iter(f"{SVG}text")}
    sites, held = ["mu", "tau", "alpha", "beta", "noise", "side", "y", "far"], []
    for frame in (rect for rect in picture.iter(f"{SVG}rect") if rect.get("fill") == "none"):
        x, y, width, height = (float(frame.get(key)) for key in ("x", "y", "width", "height"))
        held.append({name for name in sites if 0 < places[name][0] - x < width and 0 < places[name][1] - y < height})
    assert held == [{"alpha", "beta", "noise"}, {"beta", "noise"}, {"y", "far"}]
    assert len(list(picture.iter(f"{SVG}polygon"))) == 8


def test_labels_stay_text(tmp_path):
    name = '<b>"σ" & \\N</b>\x01'

    def model():
        with plate(name, 2):
            normal("child", normal(name))

    graph = ppl.graph(model)
    graph.save(tmp_path / "model.svg"), graph.save(str(tmp_path / "model.dot"))
    texts = [text.text for text in ElementTree.parse(tmp_path / "model.svg").iter(f"{SVG}text")]
    assert '<b>"σ" & \\N</b>\\x01' in texts
    dot = (tmp_path / "model.dot").read_text(encoding="utf-8")
    assert r'label="<b>\"σ\" &amp; \\N</b>\\x01\nNormal"' in dot and "n0 -> n1;" in dot


def test_a_model_without_sites_draws_an_empty_picture():
    assert not list(ElementTree.fromstring(ppl.graph(lambda: None)._repr_svg_()).iter(f"{SVG}text"))
