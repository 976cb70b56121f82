"""The error that the command line reports without a traceback."""


class UserError(ValueError):
    """A mistake in a user's files or options. The message gives the cause and the cure."""
