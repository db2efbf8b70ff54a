"""How a step says that a message cannot pass."""


class StepFailed(Exception):
    """Some message of the batch cannot pass. `step` is filled in on the way out."""

    def __init__(self, reason: str, step: str = "") -> None:
        self.reason, self.step = reason, step

    def __str__(self) -> str:
        return f"{self.step}: {self.reason}"
