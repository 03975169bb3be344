"""A chart's tags and archives in an OCI registry. `helm pull` would send the login on after a redirect."""

import hashlib
import re
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import urlencode, urljoin, urlsplit

import orjson

from reconciler.api.objects import Json, dig, maps_in
from reconciler.render.download import DownloadError, Downloads

_MANIFESTS = "application/vnd.oci.image.manifest.v1+json,application/vnd.oci.image.index.v1+json"
_ARCHIVES = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_REFERENCE = re.compile(r"oci://(?P<host>[^/]+)/(?P<name>[^:@]*)(:(?P<tag>[^@]+))?(@(?P<digest>.+))?.*")
_DIGEST = re.compile(r"(sha256|sha512):([0-9a-f]+)")
_MOST_PAGES, _MOST_MANIFESTS = 1000, 16


class OciRegistry:
    def __init__(self, reference: str, downloads: Downloads, *, plain_http: bool) -> None:
        """The login in `downloads` goes to the registry, and to the token service that the registry itself names."""
        parts = _REFERENCE.fullmatch(reference)
        if parts is None:
            raise DownloadError("its URL is not valid")
        host = "registry-1.docker.io" if parts["host"] == "docker.io" else parts["host"]
        self._name, self._pinned = parts["name"], parts["digest"] or parts["tag"]
        self._url = f"{'http' if plain_http else 'https'}://{host}/v2/{self._name}/"
        self._login = downloads.authorization
        self._downloads = replace(downloads, home=self._url, authorization="")

    def versions(self) -> list[str]:
        """A tag cannot hold a `+`, so helm writes `_`."""
        found, page = [], "tags/list"
        for _ in range(_MOST_PAGES):
            headers: dict[str, str] = {}
            tags = _parsed(self._get(page, headers=headers)).get("tags")
            found += [str(tag).replace("_", "+") for tag in tags] if isinstance(tags, list) else []
            if not (following := re.match(r"<(.*?)>", headers.get("link", ""))):
                return found
            page = urljoin(urljoin(self._url, page), following[1])
        raise DownloadError(f"its tags take more than {_MOST_PAGES} pages")

    def archive(self, version: str) -> bytes:
        pending = [self._pinned or version.replace("+", "_")]
        for index, reference in enumerate(pending):
            manifest = _parsed(_checked(reference, self._get(f"manifests/{reference}", accept=_MANIFESTS)))
            for layer in maps_in(manifest.get("layers")):
                if layer.get("mediaType") in _ARCHIVES:
                    return _checked(_digest_of(layer), self._get(f"blobs/{_digest_of(layer)}", is_archive=True))
            pending += [] if index else list(map(_digest_of, maps_in(manifest.get("manifests"))))[:_MOST_MANIFESTS]
        raise DownloadError("what the registry has under that name is no Helm chart")

    def _get(
        self, path: str, *, accept: str = "", is_archive: bool = False, headers: dict[str, str] | None = None
    ) -> bytes:
        url, headers = urljoin(self._url, path), {} if headers is None else headers
        try:
            return replace(self._downloads, accept=accept, heard=headers).get(url, is_archive=is_archive)
        except DownloadError as error:
            if error.status != HTTPStatus.UNAUTHORIZED or "www-authenticate" not in headers:
                raise
        self._downloads = replace(self._downloads, authorization=self._answer(headers["www-authenticate"]))
        return replace(self._downloads, accept=accept, heard=headers).get(url, is_archive=is_archive)

    def _answer(self, challenge: str) -> str:
        if not challenge.lower().startswith("bearer"):
            return self._login
        asked = {
            name.lower(): quoted or bare
            for name, quoted, bare in re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)
        }
        realm = asked.get("realm", "")
        if not realm.startswith(("https://", f"{urlsplit(self._url).scheme}://")):
            raise DownloadError("the registry names no token service that speaks TLS")
        query = {"service": asked.get("service"), "scope": asked.get("scope") or f"repository:{self._name}:pull"}
        url = realm + ("&" if "?" in realm else "?") + urlencode({name: text for name, text in query.items() if text})
        granted = _parsed(replace(self._downloads, home=realm, authorization=self._login).get(url))
        token = str(granted.get("token") or granted.get("access_token"))
        if not re.fullmatch(r"[!-~]+", token):
            raise DownloadError("the registry's token service gave no token")
        return f"Bearer {token}"


def _parsed(data: bytes) -> Json:
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        raise DownloadError("the server does not answer as an OCI registry")
    return value


def _digest_of(descriptor: Json) -> str:
    if not _DIGEST.fullmatch(digest := str(dig(descriptor, "digest"))):
        raise DownloadError("the server does not answer as an OCI registry")
    return digest


def _checked(reference: str, data: bytes) -> bytes:
    if (digest := _DIGEST.fullmatch(reference)) and hashlib.new(digest[1], data).hexdigest() != digest[2]:
        raise DownloadError("what the registry sent does not match its digest")
    return data
