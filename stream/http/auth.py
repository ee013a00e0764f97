"""Authorization: a bearer token or, if none is configured, same-origin loopback requests."""

from collections.abc import Collection
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings


class AuthMiddleware:
    def __init__(self, settings: Settings, public_paths: Collection[str]) -> None:
        token = settings.http_token.get_secret_value() if settings.http_token else ""
        if not token and not _is_loopback(settings.http):
            raise DaypartError(
                f"DAYPART_HTTP is {settings.http}, which other machines can reach; "
                "set DAYPART_HTTP_TOKEN to a long random secret"
            )
        self._token = token.encode()
        self._public_paths = public_paths

    def authorize_request(self, request: web.Request) -> None:
        """Raise HTTP 401 or 403 unless `request` is authorized or its path is public."""
        if request.path in self._public_paths:
            return
        headers = request.headers
        if self._token:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(
                token.encode(errors="replace"), self._token
            ):
                header = {"WWW-Authenticate": "Bearer"}
                raise web.HTTPUnauthorized(reason="a valid bearer token is needed", headers=header)
            return
        # DNS rebinding can resolve any domain to 127.0.0.1, but the Host header still names it.
        host = headers.get("Host", "localhost")
        if not _is_loopback(host):
            raise web.HTTPForbidden(reason="without a token, the host must be localhost")
        own_origin = f"http://{host}"
        site = headers.get("Sec-Fetch-Site", "none")
        if headers.get("Origin", own_origin) != own_origin or site not in {"none", "same-origin"}:
            raise web.HTTPForbidden(reason="cross-origin requests are forbidden")


@lru_cache(maxsize=64)
def _is_loopback(address: str) -> bool:
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
