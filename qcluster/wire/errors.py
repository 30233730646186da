"""Reply codes, and the exception that carries one to the peer."""

from enum import IntEnum

MAX_REPLY_TEXT_BYTES = 255


class Reply(IntEnum):
    SUCCESS = 200
    CONTENT_TOO_LARGE = 311
    NO_ROUTE = 312
    NO_CONSUMERS = 313
    CONNECTION_FORCED = 320
    INVALID_PATH = 402
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541


class AmqpError(Exception):
    """A failure that closes the peer's channel or connection with a code and a reason."""

    def __init__(self, code: Reply, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code.name} - {self.detail}"

    @property
    def text(self) -> str:
        """The reply text: it fits a shortstr and is valid UTF-8, whatever names the detail quotes."""
        return str(self).encode("utf-8", "replace")[:MAX_REPLY_TEXT_BYTES].decode("utf-8", "ignore")

    @property
    def closes_connection(self) -> bool:
        return self.code >= Reply.FRAME_ERROR or self.code in (Reply.CONNECTION_FORCED, Reply.INVALID_PATH)
