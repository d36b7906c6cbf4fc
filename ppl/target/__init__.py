"""All that a sampler sees of a model: a density over a vector, starting points, and the way back to named draws."""
