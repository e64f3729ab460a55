"""Who a YARN client is. A user's token stands for one of Treadle's own, and ends when that does."""

import asyncio
import hmac
import ipaddress
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from treadle.hadoop import errors
from treadle.hadoop.errors import JavaError, Malformed
from treadle.hadoop.messages import pb
from treadle.hadoop.rpc import Caller
from treadle.hadoop.tokens import USER_TOKEN, Token, password_for
from treadle.hadoop.wire import parse
from treadle.manager.term import Term
from treadle.model.errors import Forbidden, InputError
from treadle.model.principal import Principal
from treadle.security.identity import digest_of, groups_of

NO_CREDENTIAL = (
    "Treadle does not believe a claimed user name. Run `treadle hadoop-conf DIR`, and set HADOOP_CONF_DIR=DIR"
)
_ONLY_LOGS: Final = "logs"


def user_token(user: str, digest: str, service: str, only_logs: bool = False) -> Token:
    """Signed with the digest of the token that it stands for, which only that token's holder and the managers know."""
    identifier = pb.YARNDelegationTokenIdentifier(owner=user, renewer=_name_of(digest), maxDate=1 << 62)
    if only_logs:
        identifier.realUser = _ONLY_LOGS
    return Token.signed(digest.encode(), USER_TOKEN, identifier, service)


def is_only_for_logs(identifier: bytes) -> bool:
    return bool(parse(pb.YARNDelegationTokenIdentifier, identifier).realUser == _ONLY_LOGS)


def logs_path(identifier: bytes, password: bytes) -> str:
    """Hadoop's `yarn logs` sends no token over HTTP, but it keeps a path that follows a server's address."""
    return f"/signed/{Token(identifier, password, b'', b'').as_text()}"


def _name_of(digest: str) -> str:
    return digest[:16]


class Networks:
    def __init__(self, networks: tuple[str, ...]) -> None:
        try:
            self._networks = [ipaddress.ip_network(network, strict=False) for network in networks]
        except ValueError as error:
            raise InputError(f"trusted_networks: {error}") from None

    def __contains__(self, address: str) -> bool:
        return bool(address) and any(ipaddress.ip_address(address) in network for network in self._networks)


class SignIn:
    def __init__(self, term: Term, owners: Callable[[], dict[str, Principal]], trusted: Networks) -> None:
        """`owners` gives the managers' owners, by the digests of their tokens."""
        self._term = term
        self._owners = owners
        self._trusted = trusted

    def password(self, identifier: bytes) -> bytes | None:
        found = self._look_up(identifier)
        return password_for(found[0].encode(), USER_TOKEN, identifier) if found else None

    def bearer(self, token: str) -> Principal | None:
        """Whom one of Treadle's own tokens stands for."""
        return self._owners().get(digest_of(token)) or self._term.credentials.identify(token, time.time())

    def holder(self, token: Token, only_logs: bool = False) -> Principal | None:
        """Whom a user's YARN token stands for, when it is shown whole, as over HTTP."""
        found, password = self._look_up(token.identifier), self.password(token.identifier)
        if not (found and password and hmac.compare_digest(password, token.password)):
            return None
        return found[1] if is_only_for_logs(token.identifier) == only_logs else None

    async def principal(self, caller: Caller) -> Principal:
        """At every call, so that a revocation does not wait for a connection to close."""
        if caller.token_kind is None:
            return await self.claimed(caller.claimed_user, caller.address)
        if caller.token_kind != USER_TOKEN or not (found := self._look_up(caller.identifier)):
            raise JavaError(errors.DENIED, "this token has expired, was revoked, or is not a user's")
        return found[1]

    async def claimed(self, user: str, address: str) -> Principal:
        if address not in self._trusted or not user or not user.isprintable():
            raise Forbidden(NO_CREDENTIAL)
        who = self._term.credentials.with_role(Principal(user, await asyncio.to_thread(groups_of, user), proof="claim"))
        if self._term.gate.is_privileged(who):
            raise Forbidden(f"the name {user} is never believed without a token, even from a trusted network")
        return who

    def _look_up(self, identifier: bytes) -> tuple[str, Principal] | None:
        with suppress(Malformed):
            name, credentials = parse(pb.YARNDelegationTokenIdentifier, identifier).renewer, self._term.credentials
            for digest, owner in self._owners().items():
                if _name_of(digest) == name:
                    return digest, owner
            for digest in credentials.grants:
                if _name_of(digest) == name and (who := credentials.holder_of(digest, time.time())):
                    return digest, who
        return None
