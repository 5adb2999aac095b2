"""The one server that the proxy talks to."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
from yarl import URL

from ..errors import InputError, first_line
from .servers import BY_OWNER, UNKNOWN, Body, Server

TIMEOUT = 600  # seconds without a byte
_CONNECT_SECONDS = 10


class Failure(Exception):
    """The server gave no reply, or half of one."""

    def __init__(self, message: str, status: int = 502, body: Body | None = None) -> None:
        super().__init__(message)
        self.status, self.body = (
            status,
            body or {"error": {"message": message, "type": "upstream_error", "code": status}},
        )


def checked_base(typed: str) -> str:
    """Return the address that a client would take as its base.

    >>> checked_base("http://localhost:8080/v1/")
    'http://localhost:8080/v1'
    """
    base = typed.strip().rstrip("/")
    if "@" in base:
        raise InputError("Leave the name and password out of the server's address, which is shown and printed.")
    with suppress(ValueError):
        url = URL(base)
        if url.scheme in ("http", "https") and url.host and base.endswith("/v1") and not url.query_string:
            return str(url)
    raise InputError(f'"{typed}" is not a server\'s base address, which ends in /v1: http://localhost:8080/v1, say.')


class Upstream:
    def __init__(self, base: str, timeout: float = TIMEOUT) -> None:
        """Make it inside the event loop that will use it."""
        self.base = base
        self._server: Server | None = None
        self.session = aiohttp.ClientSession(
            # llama-server drops connections that are used again.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=timeout),
            cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookies are not another's
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
            auto_decompress=False,
        )

    @asynccontextmanager
    async def ask(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving the block closes the connection, which tells the server to stop writing."""
        url = URL(self.base.removesuffix("/v1") + path, encoded=True)
        try:
            async with self.session.request(method, url, headers=headers, data=body, allow_redirects=False) as response:
                yield response
        except TimeoutError as error:
            raise Failure(f"The server did not answer in time ({first_line(error)}).", 504) from error
        except aiohttp.ClientError as error:
            raise Failure(f"The server could not be reached, or broke off ({first_line(error)}).") from error

    async def server(self, headers: Mapping[str, str]) -> Server:
        """Find out what kind it is, with a client's key."""
        if self._server is None:
            with suppress(Failure, ValueError, LookupError, TypeError, AttributeError):
                async with self.ask("GET", "/v1/models", headers) as response:
                    owners = {model.get("owned_by") for model in (await response.json(content_type=None))["data"]}
                self._server = next((BY_OWNER[name] for name in BY_OWNER if name in owners), UNKNOWN)
        return self._server or UNKNOWN
