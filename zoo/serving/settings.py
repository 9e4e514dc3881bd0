"""The flags that only the built-in server has. This module does not import TensorFlow."""

import dataclasses
import os

from zoo.errors import require_number, require_whole
from zoo.exporting.deployment import TIMEOUT_SECONDS


@dataclasses.dataclass(frozen=True)
class Settings:
    max_request_mib: int = 16
    max_reply_mib: int = 64
    max_queue: int = 256
    request_timeout: float = TIMEOUT_SECONDS
    access_log: str | None = None

    def __post_init__(self) -> None:
        require_whole("--max_request_mib", self.max_request_mib, high=2047)
        require_whole("--max_reply_mib", self.max_reply_mib, high=2047)
        require_whole("--max_queue", self.max_queue, low=0)
        require_number("--request_timeout", self.request_timeout, 0.001, 86_400)

    @property
    def max_bytes(self) -> int:
        return self.max_request_mib << 20

    @property
    def idle_seconds(self) -> float:
        return 2 * self.request_timeout

    @property
    def workers(self) -> int:
        """Each model gets as many, so the system shares the cores equally between busy models."""
        return max(2, min(os.cpu_count() or 1, 16))

    def changed_flags(self) -> list[str]:
        fields = dataclasses.fields(self)
        return [f"--{each.name}" for each in fields if getattr(self, each.name) != each.default]
