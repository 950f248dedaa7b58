"""The exceptions that the command line turns into messages."""


class CltrainError(Exception):
    """A failure whose message is written for the user."""


class InputError(CltrainError):
    """A mistake in a config, a data file, a model file or a flag. Exit status 2."""


class ShapeError(InputError):
    """An operation was given tensors of shapes or types that do not fit it."""


class TooLarge(InputError):
    """The device cannot hold an array, or all of them together."""


class RunError(CltrainError):
    """A failure while running, such as a driver error or a full disk. Exit status 1."""
