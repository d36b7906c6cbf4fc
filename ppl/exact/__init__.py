"""Conditionals: the closed form of some latents given all the others."""
