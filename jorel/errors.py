class JorelError(Exception):
    """A fault that the user can mend. Its text is shown as it is, so it names the cause and holds no secret."""
