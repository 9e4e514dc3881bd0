"""The host, ports and request size limit of a server."""

import contextlib
import dataclasses
import socket
from collections.abc import Iterable

from zoo.errors import UserError, require


@dataclasses.dataclass(frozen=True)
class Listening:
    host: str
    rest_api_port: int
    port: int
    max_request_mib: int

    def __post_init__(self) -> None:
        for flag in ("rest_api_port", "port"):
            require(0 <= getattr(self, flag) < 2**16, f"--{flag} must be from 0 to 65535.")
        require(self.port == 0 or self.port != self.rest_api_port, "The two ports must differ.")
        require(1 <= self.max_request_mib < 2048, "--max_request_mib must be from 1 to 2047.")
        require(bool(self.host), "--host is empty. For every interface, write --host=0.0.0.0.")

    @property
    def max_bytes(self) -> int:
        return self.max_request_mib << 20

    def checked(self) -> "Listening":
        """Returns a copy with a free port for each 0. Raises `UserError` if a port is taken."""
        family, ports = socket.AF_INET6 if ":" in self.host else socket.AF_INET, {}
        with contextlib.ExitStack() as held:
            for flag in ("rest_api_port", "port"):
                place = self.host, getattr(self, flag)
                try:
                    probe = held.enter_context(socket.create_server(place, family=family))
                except OSError as error:
                    cause = (error.strerror or str(error)).partition(" (")[0]
                    raise UserError(
                        f"Cannot listen on {self.address(place[1])}: {cause}. "
                        f"Choose another --{flag} or --host."
                    ) from None
                ports[flag] = probe.getsockname()[1]
        return dataclasses.replace(self, **ports)

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def announcement(self, server: str, names: Iterable[str]) -> str:
        return (
            f"Serving {', '.join(names)} with {server}: "
            f"REST at http://{self.address(self.rest_api_port)}, gRPC at {self.address(self.port)}"
        )
