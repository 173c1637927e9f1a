"""The one error that is the input's fault."""


class InputError(ValueError):
    """Files or settings that cannot be used. The message names the cause and the remedy."""
