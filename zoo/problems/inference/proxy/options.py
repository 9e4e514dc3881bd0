"""The flags of `zoo proxy`."""

import dataclasses
from typing import Any

from zoo.core.options import option
from zoo.errors import require, require_choice, require_number, require_whole
from zoo.problems.inference.instances import FleetOptions
from zoo.problems.inference.solvers.policies import RULES


@dataclasses.dataclass(frozen=True)
class ProxyOptions(FleetOptions):
    backend: Any = option(None, "The address of a replica, such as http://10.0.0.5:8000.", list)
    host: str = option("127.0.0.1", "The address to listen on, or 0.0.0.0 for every interface.")
    port: int = option(8080, "The port that clients call, or 0 for any free one.")
    admin_socket: str | None = option(
        None, "The Unix socket for adding and draining backends. By default, a temporary one.", str
    )
    method: str = option("policy", f"The model (policy), or a rule: {', '.join(RULES)}.")
    trace_log: str | None = option(
        None, "A file that gets each request's time, lengths and hashes, for train --input.", str
    )
    max_requests: int = option(2048, "How many requests may be in flight. Any more get 503.")
    max_request_mib: int = option(16, "The size of the largest request, in MiB.")
    max_queue_mib: int = option(
        64, "The total size of the requests whose replies have not begun. Any more get 503."
    )
    timeout: float = option(600.0, "The seconds that a reply may be silent before it has failed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.backend, "--backend is required, as in --backend=http://127.0.0.1:8000.")
        require_choice("method", self.method, ["policy", *RULES])
        require_whole("max_requests", self.max_requests, 1, 1_000_000)
        require_whole("max_request_mib", self.max_request_mib)
        require_whole("max_queue_mib", self.max_queue_mib, self.max_request_mib)
        require_number("timeout", self.timeout, 0.01)
