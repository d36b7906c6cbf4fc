"""The most probable joint state of finite discrete latents: elimination with a maximum in place of each sum."""

import numpy as np

from ppl.exact.elimination import Elimination
from ppl.exact.markov import Chain
from ppl.structure.graph import Scope, symbolic


def likeliest(block: Elimination, scope: Scope) -> tuple[dict[str, np.ndarray], float]:
    """The block's best values given the latents in `scope`, and the logarithm of its factors' product there."""
    logs = [np.where(np.isnan(log), -np.inf, log) for log in scope(block.logs)]
    joints, states = [], dict[str, np.ndarray]()
    for bucket in block.buckets:
        joints.append(joint := block.product(bucket, logs, block.indices))
        if bucket.name in block.chains:
            parts = symbolic(lambda inner, name=bucket.name, joint=joint: vars(block.chain(name, joint, inner)))
            states[bucket.name], heights = _viterbi(Chain(**scope(parts)))
            logs.append(heights)
        else:
            logs.append(joint.max(0))
    for bucket, joint in zip(block.buckets[::-1], joints[::-1]):
        if bucket.name not in states:
            chosen = (states[name][index] for name, index in bucket.neighbours.items())
            states[bucket.name] = joint[:, *chosen, np.arange(joint.shape[-1])].argmax(0)
    values = {name: x.value(states[name]).reshape(x.latent.node.shape) for name, x in block.variables.items()}
    return values, float(sum(np.sum(log) for log, index in zip(logs, block.indices) if not index))


def _viterbi(chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """The best path of each chain, end to end, and its log-probability."""
    best, sources = chain.initial + chain.evidence[0], []
    for seen in chain.evidence[1:]:
        moves = best[:, None] + chain.transition
        sources.append(moves.argmax(0))
        best = moves.max(0) + seen
    path = [best.argmax(0)]
    for source in reversed(sources):
        path.append(source[path[-1], np.arange(best.shape[1])])
    return np.array(path[::-1]).T.ravel(), best.max(0)
