"""Parsing DAYPART_REDIS."""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from redis.asyncio import Redis

from daypart.schemas.errors import DaypartError

type Address = tuple[str, int]

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_connect_timeout": 3,
    "socket_timeout": None,  # one timeout per call is cheaper than one per read
    "socket_read_size": 1 << 20,
}
_SENTINEL_SUFFIX = "+sentinel"


@dataclass(frozen=True)
class RedisUrl:
    """A parsed URL. `client` only supplies the connection options and the reply parsers."""

    client: Redis
    address: str  # for messages, so without the password
    sentinels: tuple[Address, ...] = ()
    service: str = ""
    sentinel_username: str | None = None
    sentinel_password: str | None = None

    @classmethod
    def parse(cls, url: str, client: Redis | None = None) -> Self:
        """Parse a redis-py URL or a Sentinel URL. `client`, if given, replaces the server."""
        try:
            scheme, _, remainder = url.partition("://")
            if scheme.endswith(_SENTINEL_SUFFIX) and client is None:
                return cls._parse_sentinel(scheme.removesuffix(_SENTINEL_SUFFIX), remainder)
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment and parts.scheme != "unix":
                raise ValueError  # a `/`, `?` or `#` truncated the password
            client = client or Redis.from_url(url, **_OPTIONS)
            pool: Any = client.connection_pool
            pool.make_connection()  # raises on an unknown option
            host = parts.hostname
            return cls(client, f"{host}:{parts.port or 6379}" if host else parts.path)
        except TypeError, ValueError:
            raise DaypartError(
                "DAYPART_REDIS is not a URL like redis://user:password@host:6379/0 or "
                "redis+sentinel://user:password@host1:26379,host2:26379/service/0; "
                "percent-encode special characters in the password"
            ) from None

    @classmethod
    def _parse_sentinel(cls, scheme: str, remainder: str) -> Self:
        location, _, query = remainder.partition("?")
        authority, _, path = location.partition("/")
        credentials, separator, hosts = authority.rpartition("@")
        service, _, database = path.partition("/")
        addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
        if not service or "@" in path + query or not all(item.hostname for item in addresses):
            raise ValueError
        options = dict(parse_qsl(query))
        username = options.pop("sentinel_username", None)
        password = options.pop("sentinel_password", None)
        primary_url = f"{scheme}://{credentials}{separator}primary/{int(database or 0)}"
        return cls(
            cls.parse(f"{primary_url}?{urlencode(options)}").client,
            f"{hosts}/{service}",
            tuple((item.hostname or "", item.port or 26379) for item in addresses),
            unquote(service),
            username,
            password,
        )
