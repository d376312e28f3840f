"""The error for mistakes that the user can put right."""


class UqdiffError(Exception):
    """The input is bad. The message names the cause and the cure, and commands print only that."""
