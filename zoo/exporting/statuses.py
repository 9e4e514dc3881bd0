"""The error for a refused request, with its gRPC status code and its HTTP status."""

from zoo.errors import ZooError

_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_MAX_CHARACTERS = 1024


class ServingError(ZooError):
    def __init__(self, code: str, message: str, http_status: int | None = None):
        super().__init__(message.encode(errors="replace").decode()[:_MAX_CHARACTERS])
        self.code, self.http_status = code, http_status or _HTTP_STATUS.get(code, 500)

    def __reduce__(self) -> tuple[type["ServingError"], tuple[str, str, int]]:
        """Lets the error travel back from another process."""
        return type(self), (self.code, str(self), self.http_status)

    @classmethod
    def invalid(cls, message: str) -> "ServingError":
        return cls("INVALID_ARGUMENT", message)

    @classmethod
    def from_tensorflow(cls, number: int, message: str) -> "ServingError":
        """Converts a TensorFlow error, dropping the Python stack traces around its cause."""
        import grpc

        code = next(code for code in grpc.StatusCode if code.value[0] == number)
        cause = message.split("Original stack trace")[0].rpartition("\nNode: ")[2]
        lines = [line for line in cause.strip().splitlines() if not line.startswith(("'", "\t"))]
        return cls(code.name, " ".join(lines))
