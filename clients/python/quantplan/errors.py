from typing import Any


class QuantplanError(Exception):
    """The base of every error here. `details` holds the answer's other fields."""

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


class InputError(QuantplanError, ValueError):
    """A file or an option is at fault."""


class Infeasible(QuantplanError):
    """No plan meets the limits, or the program is infeasible or unbounded."""

    @property
    def conflicts(self) -> list[dict[str, Any]]:
        """Each limit at fault, with the nearest value that can be met."""
        return self.details.get("conflicts") or []


class JobFailed(QuantplanError):
    """The job crashed, was cancelled, or ran out of time, memory or disk."""


class Unavailable(QuantplanError):
    """There is no binary, or the server cannot be reached or refuses this client."""
