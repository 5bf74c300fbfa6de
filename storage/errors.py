"""The exceptions of the database and upload stores."""


class NotFound(Exception):
    """There is no such record."""


class Conflict(Exception):
    """The state of a record does not allow the operation."""
