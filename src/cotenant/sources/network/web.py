"""HTTP through Python's client, for where FFmpeg's checks or tells too little."""

import contextlib
import http.client
import http.cookiejar
import io
import ssl
import string
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, quote, unquote

from cotenant.sources.network.outages import SOCKET_SECONDS, WRONG_LOGIN, Busy, Outage, Refusal
from cotenant.sources.network.trust import Trust, Untrusted

Result = TypeVar("Result")

_BROKEN = "the connection broke"
_RETRY_PAUSES_SECONDS = (0.25, 1.0)


class WebClient:
    """The login of `url` goes to that server alone."""

    def __init__(self, url: SplitResult, trust: Trust) -> None:
        host = url.netloc.rpartition("@")[2]
        self.url = url._replace(netloc=host).geturl()
        self._context = trust.context()
        self._cookies = http.cookiejar.CookieJar()
        self._logins = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if url.username:
            login = unquote(url.username), unquote(url.password or "")
            self._logins.add_password(None, f"{url.scheme}://{host}/", *login)

    def get(self, url: str, headers: dict[str, str] | None = None) -> Any:
        if not url.startswith(("http://", "https://", "data:")):
            raise Outage("it names something that is not on the web")
        headers = {"User-Agent": "cotenant", **(headers or {})}
        return patiently(lambda: self._get_once(quote(url, string.punctuation), headers))

    def _get_once(self, url: str, headers: dict[str, str]) -> Any:
        opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=self._context),
            urllib.request.HTTPCookieProcessor(self._cookies),
            urllib.request.HTTPDigestAuthHandler(self._logins),
            urllib.request.HTTPBasicAuthHandler(self._logins),
        )
        with web_outages():
            return opener.open(urllib.request.Request(url, None, headers), timeout=SOCKET_SECONDS)


class Body:
    """A reply as FFmpeg reads it. One that breaks off just ends, and is reported."""

    def __init__(self, reply: Any, report: Callable[[Outage], None], start: bytes = b"") -> None:
        """`start` is what has been read of it already."""
        self._reply, self._report, self._start = reply, report, io.BytesIO(start)
        self._has_failed = False
        self.close = reply.close

    def read(self, size: int) -> bytes:
        if self._has_failed:
            return b""
        try:
            with web_outages():
                data = self._start.read(size) or self._reply.read1(size)
            if not data and getattr(self._reply, "length", None):
                raise Outage(_BROKEN)
        except Outage as outage:
            self._has_failed, data = True, b""
            self._report(outage)
        return data


def patiently(request: Callable[[], Result]) -> Result:
    """Ask a few times, for as long as the server is busy."""
    for pause_seconds in _RETRY_PAUSES_SECONDS:
        with contextlib.suppress(Busy):
            return request()
        time.sleep(pause_seconds)
    return request()


@contextlib.contextmanager
def web_outages() -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        if error.code in (401, 403):
            raise Refusal(WRONG_LOGIN) from None
        raise (Busy if error.code >= 500 else Outage)(f"Server returned {error.code}") from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise Untrusted.of(cause) from None
        usual = "Connection timed out" if isinstance(cause, TimeoutError) else _BROKEN
        raise Outage(getattr(cause, "strerror", None) or usual) from None
