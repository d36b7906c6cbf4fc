"""The one error and the one warning that `ppl` gives its users."""


class ModelError(ValueError):
    """A mistake in a model or its data, or a request that cannot be met. Names the site, cause and repair."""


class ConvergenceWarning(UserWarning):
    """A fit whose answer should not be trusted, and why."""
