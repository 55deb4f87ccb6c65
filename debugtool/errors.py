"""The one kind of error that reaches the user as a message, not a traceback."""

CANNOT_START = 125


class DbgrunError(Exception):
    """Its text names the cause, the value found and the fix."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
