"""Markov chains: pure kernels, and the drivers that run them."""
