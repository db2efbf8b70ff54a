from dataclasses import dataclass, field

import structlog

log = structlog.get_logger()


@dataclass
class Outage:
    """Logs when something stops working and when it works again, and nothing for the retries between."""

    what: str
    context: dict[str, str] = field(default_factory=dict)
    failures: int = 0

    def failed(self, reason: object) -> float:
        """Returns the seconds to wait before the next try."""
        if not self.failures:
            log.warning(f"{self.what} failed; retrying until it works", reason=str(reason), **self.context)
        self.failures += 1
        return min(0.05 * 2.0 ** min(self.failures, 8), 1.0)

    def ended(self) -> None:
        if self.failures:
            log.info(f"{self.what} works again", **self.context)
        self.failures = 0
