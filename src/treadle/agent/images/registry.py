"""Asking a registry which digest a tag has. Neither engine can tell without fetching the image."""

import hashlib
import json
import re
import ssl
import urllib.request
from collections.abc import Collection
from http.client import HTTPException, HTTPResponse
from typing import Final
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode

from treadle.model.errors import TreadleError
from treadle.model.images import DIGEST, DOCKER_HUB, Reference

_TIMEOUT_S: Final = 60.0
_MAX_ANSWER_BYTES: Final = 4 << 20
_MANIFESTS: Final = ", ".join(
    [f"application/vnd.oci.image.{kind}.v1+json" for kind in ("index", "manifest")]
    + [f"application/vnd.docker.distribution.{kind}.v2+json" for kind in ("manifest.list", "manifest")]
)


class NoSuchImage(TreadleError):
    """The registry has answered, so another try would end the same."""


def is_insecure(registry: str, listed: Collection[str]) -> bool:
    """Whether it may speak plain HTTP, or show any certificate."""
    return registry in listed or _is_loopback(registry)


def _is_loopback(registry: str) -> bool:
    return bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", registry))


def digest_of(reference: Reference, login: str | None, insecure: bool) -> str:
    """Of an image for several kinds of machine, it is that of their list."""
    try:
        return _Registry(reference, login, insecure).digest()
    except HTTPError as error:
        if error.code == 404:
            raise NoSuchImage(f"{reference.registry} has no such image") from None
        if error.code in (401, 403):
            why = "refuses your login" if login else "wants a login, and this node finds none of yours"
            raise NoSuchImage(f"{reference.registry} has no such image, or {why}") from None
        raise TreadleError(f"{reference.registry} answers with HTTP status {error.code}") from None
    except OSError as error:
        raise TreadleError(f"cannot reach {reference.registry}: {getattr(error, 'reason', error)}") from None
    except (HTTPException, ValueError, RecursionError):
        raise TreadleError(f"{reference.registry} does not answer as a registry does") from None


class _Registry:
    def __init__(self, reference: Reference, login: str | None, insecure: bool) -> None:
        self._reference = reference
        self._basic = login and f"Basic {login}"
        self._insecure = insecure
        context = ssl.create_default_context()
        if insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        proxies = urllib.request.ProxyHandler({} if _is_loopback(reference.registry) else None)
        self._opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))

    def digest(self) -> str:
        try:
            return self._digest_over("https")
        except URLError as error:
            if not (self._insecure and isinstance(error.reason, OSError)):
                raise
        return self._digest_over("http")

    def _digest_over(self, scheme: str) -> str:
        reference, authorization = self._reference, None
        host = f"registry-1.{DOCKER_HUB}" if reference.registry == DOCKER_HUB else reference.registry
        url = f"{scheme}://{host}/v2/{reference.repository}/manifests/{reference.digest or reference.tag}"
        try:
            answer = self._ask("HEAD", url, None)  # Unlike GET, it counts against no limit on pulls.
        except HTTPError as error:
            if error.code != 401 or not (authorization := self._meet(error.headers.get("WWW-Authenticate", ""))):
                raise
            answer = self._ask("HEAD", url, authorization)
        if DIGEST.fullmatch(digest := answer.headers.get("Docker-Content-Digest", "")):
            return digest
        manifest = self._ask("GET", url, authorization).read(_MAX_ANSWER_BYTES)
        json.loads(manifest)
        return f"sha256:{hashlib.sha256(manifest).hexdigest()}"

    def _meet(self, challenge: str) -> str | None:
        if not challenge.lower().startswith("bearer "):
            return self._basic
        fields = {name.lower(): value for name, value in re.findall(r'\b(\w+)="([^"]*)"', challenge)}
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", "http://") if self._insecure else "https://"):
            raise TreadleError(f"{self._reference.registry} wants a login sent without TLS")
        query = urlencode(
            {"service": fields.get("service", ""), "scope": f"repository:{self._reference.repository}:pull"}
        )
        answer = self._ask("GET", realm + ("&" if "?" in realm else "?") + query, self._basic)
        match json.loads(answer.read(_MAX_ANSWER_BYTES)):
            case {"token": str(token)} | {"access_token": str(token)}:
                return f"Bearer {token}"
        return None

    def _ask(self, method: str, url: str, authorization: str | None) -> HTTPResponse:
        request = urllib.request.Request(url, headers={"Accept": _MANIFESTS}, method=method)
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        answer: HTTPResponse = self._opener.open(request, timeout=_TIMEOUT_S)
        return answer
