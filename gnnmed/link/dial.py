"""A site's end of the hospital link. It only ever dials out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Self, TypeVar
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore

import grpc
from pydantic import BaseModel, ValidationError

from gnnmed.errors import InputError, StudyError
from gnnmed.link import wire

T = TypeVar("T", bound=BaseModel)

_CALL_SECONDS = 30
_FETCH_SECONDS = 3600


class Unreachable(StudyError):
    """Worth trying again."""


class Rebuffed(Unreachable):
    """One end would not take the other's certificate or message."""


class Barred(StudyError):
    """The coordinator will not take this certificate, however often it is asked."""


def _proxy_for(address: str) -> str | None:
    proxy = None if proxy_bypass_environment(address) else getproxies_environment().get("https")
    if not proxy:
        return None
    scheme, _, place = proxy.rpartition("://")
    if scheme.lower() not in ("", "http"):  # gRPC would pass it by, and dial directly.
        mend = "Name an http:// one, or list the coordinator in NO_PROXY."
        raise InputError("The link cannot use this kind of proxy.", place="HTTPS_PROXY", mend=mend)
    return f"http://{place}"


class Line:
    def __init__(self, address: str, authority: str, credential: str) -> None:
        """Trusts `authority` alone, and goes through the proxy in HTTPS_PROXY if there is one."""
        self._address = address
        proxy = _proxy_for(address)
        options = [
            *wire.OPTIONS,
            ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
        ]
        own = credential.encode()
        tls = grpc.ssl_channel_credentials(authority.encode(), own, own)
        self._channel = grpc.secure_channel(f"dns:///{address}", tls, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._channel.close()

    def enrol(self, enrolment: wire.Enrolment) -> wire.Enrolled:
        return self._ask("Enrol", enrolment, wire.Enrolled)

    def sync(self, standing: wire.Standing) -> wire.News:
        return self._ask("Sync", standing, wire.News)

    def fetch(self, study: str, item: str) -> bytes:
        return self._call("Fetch", wire.Wanted(study=study, item=item), _FETCH_SECONDS)

    def exchange(self, answer: Callable[[str, memoryview], bytes]) -> None:
        """Answer each frame with a frame, until the line breaks."""
        replies: SimpleQueue[bytes | None] = SimpleQueue()
        stream = self._channel.stream_stream(f"/{wire.SERVICE}/Exchange")(iter(replies.get, None))
        try:
            with self._explaining():
                for content in stream:
                    try:
                        head, message = wire.unframe(content)
                    except ValueError:
                        raise Rebuffed("The coordinator sent a misshapen message.") from None
                    replies.put(answer(head, message))
        finally:
            replies.put(None)
            stream.cancel()

    def _call(self, method: str, body: BaseModel, seconds: float) -> bytes:
        call = self._channel.unary_unary(f"/{wire.SERVICE}/{method}")
        with self._explaining():
            return call(body.model_dump_json().encode(), timeout=seconds)

    def _ask(self, method: str, body: BaseModel, answer: type[T]) -> T:
        try:
            return answer.model_validate_json(self._call(method, body, _CALL_SECONDS))
        except ValidationError:
            raise Rebuffed(f"The coordinator's answer to {method} is misshapen.") from None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code(), ascii(error.details() or "")[1:-1][:400]
            if code == grpc.StatusCode.PERMISSION_DENIED:
                raise Barred(f"The coordinator refuses: {details}") from None
            if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
                limit = wire.LARGEST_MESSAGE >> 20
                raise Rebuffed(f"A message is oversized: the limit is {limit} MiB.") from None
            if code == grpc.StatusCode.UNIMPLEMENTED:
                raise Rebuffed(
                    f"The coordinator does not speak this site's protocol, {wire.SERVICE} "
                    f"({details}). Both need the same version of gnnmed."
                ) from None
            if "CERTIFICATE_VERIFY_FAILED" in details or "Verification Check failed" in details:
                raise Rebuffed(
                    f"{self._address} does not hold the certificate that the invitation pinned. "
                    "If a proxy inspects TLS here, exempt this address from it."
                ) from None
            raise Unreachable(
                f"The coordinator at {self._address} is out of reach: {details}. Check that "
                "`gnnmed server run` is running there, and that no firewall is in the way."
            ) from None
