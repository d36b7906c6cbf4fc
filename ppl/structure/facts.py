"""Small proofs about nodes that forms do not cover."""

import math

import numpy as np

from ppl.structure import movement
from ppl.structure.graph import Node, equations, inputs_of, value_of
from ppl.structure.model import Model


def is_binary(model: Model, node: Node) -> bool:
    """Whether every element is 0 or 1, whatever the latents are."""
    if node.dtype == bool or not node.inputs:
        return node.dtype == bool or bool(np.all((value_of(node) == 0) | (value_of(node) == 1)))
    equation = node.equation
    if equation is None:
        support = model.latents[min(node.inputs)].support
        known = support.discrete and not inputs_of(support)
        return known and bool(np.all((value_of(support).low >= 0) & (value_of(support).high <= 1)))
    name, operands = equation.operation.name, equation.operands
    if name == "sub" and not operands[0].inputs and np.all(value_of(operands[0]) == 1):
        return is_binary(model, operands[1])
    if movement.moves(equation):
        return all(is_binary(model, operand) for operand in movement.moved(equation))
    return name in ("mul", "convert_element_type") and all(is_binary(model, operand) for operand in operands)


def keeps_events(node: Node, source: Node, event: tuple[int, ...]) -> bool:
    """Whether `node` is made of whole trailing `event` blocks of `source`, in order, whichever a latent picks."""
    size = math.prod(event)
    for equation in equations([node], lambda node: node is not source and node.inputs & source.inputs):
        if not movement.moves(equation) or len(operands := movement.moved(equation)) > 1:
            return False
        if any(part.shape[-len(event) :] != event for part in (*operands, *equation.results)):
            return False
        if (
            inputs_of(movement.steering(equation))
            and equation.operation.parameters["slice_sizes"][-len(event) :] != event
        ):
            return False
        for origin in movement.origins(
            equation, lambda node: np.zeros(node.shape, node.dtype) if node.inputs else value_of(node)
        ):
            if not in_order(np.broadcast_to(origin, origin.shape[: -len(event)] + event).reshape(-1, size)):
                return False
    return True


def in_order(index: np.ndarray) -> bool:
    """Whether each vector along the last axis lists one whole event in order, or is all -1."""
    size, first = index.shape[-1], index[..., :1]
    return bool(np.all(((index == first + np.arange(size)) & (first % size == 0)).all(-1) | (index < 0).all(-1)))
