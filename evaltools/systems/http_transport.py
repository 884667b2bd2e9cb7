"""The HTTP client: certificates, proxies and TCP keepalive.

Requests use aiohttp directly. The providers' SDKs take four times the CPU per request, which would limit the
throughput of a fast run.
"""

import ipaddress
import socket
import ssl
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi

from evaltools.errors import InputError

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# macOS names the idle time TCP_KEEPALIVE.
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


def create_http_client(endpoint: str, headers: dict[str, str]) -> aiohttp.ClientSession:
    ssl_context = _get_ssl_context() if endpoint.startswith("https:") else True
    # The proxy is resolved once; aiohttp's `trust_env` resolves it on a thread for every request.
    proxy = resolve_proxy(endpoint)
    return aiohttp.ClientSession(
        # The runner bounds concurrency, so that time in a connection pool never counts toward a timeout.
        connector=aiohttp.TCPConnector(limit=0, ssl=ssl_context, socket_factory=create_keepalive_socket),
        headers={"user-agent": "evaltools"} | headers,
        proxy=proxy,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=20),
    )


def create_keepalive_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """Return a socket that sends keepalive probes. A NAT gateway drops a connection that is idle for minutes."""
    new_socket = socket.socket(*address_info[:3])
    new_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _KEEPALIVE_OPTIONS.items():
        with suppress(AttributeError, OSError):  # not available on this platform
            new_socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return new_socket


def resolve_proxy(endpoint: str) -> str | None:
    """Return the URL of the proxy that the environment sets for `endpoint`, or None."""
    url, proxies = urlsplit(endpoint), getproxies()
    proxy, hostname = proxies.get(url.scheme) or proxies.get("all"), url.hostname or ""
    if not proxy or hostname in LOOPBACK_HOSTS or proxy_bypass(url.netloc):
        return None
    if any(_matches_no_proxy_entry(url.scheme, hostname, entry.strip()) for entry in proxies.get("no", "").split(",")):
        return None
    scheme, delimiter, _ = proxy.partition("://")
    if delimiter and scheme.lower() not in ("http", "https"):
        raise InputError(
            f"the environment sets a {scheme} proxy, which is not supported; "
            f"set {url.scheme.upper()}_PROXY to an HTTP proxy, or add {hostname} to NO_PROXY"
        )
    return proxy if delimiter else f"http://{proxy}"


def _matches_no_proxy_entry(scheme: str, hostname: str, entry: str) -> bool:
    """Match the forms of NO_PROXY that urllib does not: a wildcard in a list, a URL and a network."""
    with suppress(ValueError):
        return ipaddress.ip_address(hostname) in ipaddress.ip_network(entry, strict=False)
    return entry == f"{scheme}://{hostname}" or (entry.startswith("*") and hostname.endswith(entry[1:]))


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Trust certifi's certificate authorities too, because some Python builds load none from the operating system."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
