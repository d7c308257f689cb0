"""The one exception for a user's mistake."""


class InputError(ValueError):
    """A file, flag or array that cannot be used. The message names the cause and the cure.

    The command line prints it as one line, with no traceback.
    """
