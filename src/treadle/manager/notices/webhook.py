"""A notice as a POST that Slack and Mattermost accept."""

import os
from http import HTTPStatus
from typing import Final
from urllib.parse import urlsplit

import aiohttp
import msgspec

from treadle.config.settings.notices import is_loopback
from treadle.manager.notices.errors import TryLater, Undeliverable
from treadle.manager.notices.wording import text_of
from treadle.model.notices import Notice

TIMEOUT_S: Final = 20.0
_ABOUT_THE_BODY: Final = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


async def post(url: str, notice: Notice) -> None:
    body = msgspec.json.encode({"event": notice.event, "text": text_of(notice), "job": msgspec.Raw(notice.job)})
    timeout, may_use_proxy = aiohttp.ClientTimeout(TIMEOUT_S), not is_loopback(urlsplit(url).hostname or "")
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=may_use_proxy) as session,
            session.post(url, data=body, headers={"Content-Type": "application/json"}, allow_redirects=False) as answer,
        ):
            status, retry_after = answer.status, answer.headers.get("Retry-After", "")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise TryLater(_without_address(error)) from None
    if status in _ABOUT_THE_BODY:
        raise Undeliverable(f"it answers {status}")
    if not 200 <= status < 300:
        remark = ", and redirects are not followed" if 300 <= status < 400 else ""
        raise TryLater(f"it answers {status}{remark}", float(retry_after) if retry_after.isdecimal() else 0.0)


def _without_address(error: Exception) -> str:
    """The error's own text names the host, or the whole URL."""
    if isinstance(error, TimeoutError):
        return f"no answer came in {TIMEOUT_S:g} s"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed, or its certificate is not trusted"
    number = error.errno if isinstance(error, OSError) else None
    return os.strerror(number) if number and number > 0 else type(error).__name__
