"""A notice as a mail, handed to the site's server."""

import asyncio
import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from typing import Final

from treadle.config.settings.notices import MailSettings
from treadle.manager.notices.errors import TryLater, Undeliverable
from treadle.manager.notices.wording import text_of
from treadle.model.notices import Notice
from treadle.protocol.tasks import in_own_thread

TIMEOUT_S: Final = 30.0


async def send(settings: MailSettings, notice: Notice) -> None:
    await asyncio.wrap_future(in_own_thread(partial(_send, settings, notice), "mail"))


def _send(settings: MailSettings, notice: Notice) -> None:
    if (address := settings.address_of(notice.lane.subject)) is None:
        raise Undeliverable("its user has no address")
    try:
        with closing(_connect(settings)) as server:
            if settings.security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if settings.user and settings.password_file:
                server.login(settings.user, settings.password_file.read_text().rstrip("\r\n"))
            server.send_message(_message(notice, settings.sender, address), settings.sender, [address])
            with suppress(OSError):
                server.quit()
    except smtplib.SMTPRecipientsRefused as error:
        raise _refusal(*error.recipients[address]) from None
    except smtplib.SMTPDataError as error:
        raise _refusal(error.smtp_code, error.smtp_error) from None
    except UnicodeError:  # Its text would show a part of the password.
        raise TryLater("the server's name, the user and the password must be ASCII") from None
    except OSError as error:
        raise TryLater(repr(str(error)[:200])) from None


def _connect(settings: MailSettings) -> smtplib.SMTP:
    host, port = settings.server, settings.port_in_use
    if settings.security == "implicit":
        return smtplib.SMTP_SSL(host, port, timeout=TIMEOUT_S, context=ssl.create_default_context())
    return smtplib.SMTP(host, port, timeout=TIMEOUT_S)


def _refusal(code: int, reason: bytes | str) -> Exception:
    return (Undeliverable if code >= 500 else TryLater)(f"the server answers {code} {reason[:200]!r}")


def _message(notice: Notice, sender: str, address: str) -> EmailMessage:
    text, message = text_of(notice), EmailMessage()
    message["From"], message["To"], message["Date"] = sender, address, formatdate(notice.at_s, localtime=True)
    # `=?` starts an encoded word, which could hold a line break.
    message["Subject"] = text.partition("\n")[0].replace("=?", "= ?")
    message["Message-ID"] = f"<{notice.at_s:.6f}.{notice.id}.treadle@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text, cte="quoted-printable")
    return message
