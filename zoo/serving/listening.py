"""The host and the ports of a server."""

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

    def __post_init__(self) -> None:
        for flag in ("rest_api_port", "port"):
            _check(self.host, getattr(self, flag), flag)
        require(self.port == 0 or self.port != self.rest_api_port, "The two ports must differ.")

    def checked(self) -> "Listening":
        """Returns a copy with a free port for each 0. Raises `UserError` if a port is taken."""
        ports = {}
        with contextlib.ExitStack() as held:
            for flag in ("rest_api_port", "port"):
                probe = held.enter_context(_probe(self.host, getattr(self, flag), flag))
                ports[flag] = probe.getsockname()[1]
        return dataclasses.replace(self, **ports)

    def address(self, port: int) -> str:
        return address(self.host, port)

    def announcement(self, server: str, names: Iterable[str]) -> str:
        return (
            f"Serving {', '.join(names)} with {server}: "
            f"REST at http://{self.address(self.rest_api_port)}, gRPC at {self.address(self.port)}"
        )


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def free_port(host: str, port: int) -> int:
    """Returns the value of --port, or any free port for 0. Raises `UserError` if it is taken."""
    _check(host, port, "port")
    with _probe(host, port, "port") as probe:
        return int(probe.getsockname()[1])


def _check(host: str, port: int, flag: str) -> None:
    require(0 <= port < 2**16, f"--{flag} must be from 0 to 65535.")
    require(bool(host), "--host is empty. For every interface, write --host=0.0.0.0.")


def _probe(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {address(host, port)}: {cause}. Choose another --{flag} or --host."
        ) from None
