"""Which hosts an Environment may make the daemon call."""

import ipaddress
import socket
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from reconciler.errors import InvalidInputError


class HostRefusedError(InvalidInputError):
    reason = "HostNotAllowed"


@dataclass(frozen=True)
class HostRule:
    """For one purpose. By default it refuses nothing, as suits the CLI, which acts for the user who runs it."""

    flag: str = ""
    patterns: tuple[str, ...] = ()
    """Empty for any host."""
    allow_link_local: bool = True

    def check_url(self, url: str) -> None:
        """The message names only the host, since the rest of a URL may be secret."""
        try:
            host = urlsplit(url).hostname or ""
        except ValueError:
            raise HostRefusedError("the URL has no readable host") from None
        self.check(host)

    def check(self, host: str) -> None:
        host = host.lower().strip("[]").removesuffix(".")
        if self.patterns and not any(fnmatchcase(host, pattern.lower()) for pattern in self.patterns):
            raise HostRefusedError(f"the host {host} is not among those that the daemon's {self.flag} allows")
        if not self.allow_link_local and any(map(is_link_local, _addresses(host))):
            raise HostRefusedError(f"the host {host} has a link-local address, which needs --allow-link-local")


@dataclass(frozen=True)
class Hosts:
    git: HostRule = HostRule()
    chart: HostRule = HostRule()
    notify: HostRule = HostRule()


def is_link_local(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_link_local


def _addresses(host: str) -> list[str]:
    """A name that does not resolve here may be a proxy's to resolve, and else fails when it is used."""
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
