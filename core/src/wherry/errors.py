"""The errors that are reported without a traceback."""


class UserError(ValueError):
    """A mistake in a user's files or options. The message gives the cause and the cure."""


class SettingError(SystemExit, UserError):
    """An environment variable that makes `import wherry` fail, before any command can catch that.

    Python prints an uncaught `SystemExit` as its message alone, and exits with 1.
    """
