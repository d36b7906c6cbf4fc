"""What a model computes, read from its jaxpr. The only layer that knows JAX primitives."""
