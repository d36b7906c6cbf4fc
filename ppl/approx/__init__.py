"""Approximations to a target: its modes, its shape, and proposals fitted to it."""
