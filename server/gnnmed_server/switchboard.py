"""The coordinator's end of the hospital link: all that is reachable on the sites' port."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import grpc
from grpc import ServicerContext

from gnnmed.errors import InputError
from gnnmed.link import certificates, wire
from gnnmed.version import SAME_VERSION
from gnnmed_server.coordinator import Coordinator, split_address
from gnnmed_server.register import Denied

_PULSE_SECONDS = 15
_MOST_CALLS = 4096


class Parcel(NamedTuple):
    message: bytes
    deliver: Callable[[bytes | memoryview], None]
    """Takes the reply, which is empty if the site is gone."""


_PULSE = Parcel(b"", lambda reply: None)


@dataclass
class _Connection:
    fingerprint: str
    context: ServicerContext
    parcels: SimpleQueue[Parcel] = field(default_factory=SimpleQueue)


class _Others(grpc.GenericRpcHandler):
    """Takes the calls that are of another version of the link."""

    def __init__(self, refuse: Callable[[str, ServicerContext], None]) -> None:
        self._refuse = refuse

    def service(self, call: Any) -> Any:
        spoken = re.match(r"/(gnnmed\.v[0-9]{1,9}\.Link)/", call.method)
        if not spoken or spoken[1] == wire.SERVICE:
            return None
        return grpc.stream_unary_rpc_method_handler(
            lambda _, context: self._refuse(spoken[1], context)
        )


class Switchboard:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._register = coordinator, coordinator.register
        self._connections: dict[str, _Connection] = {}
        self._lock = threading.Lock()

    def listen(self, address: str) -> grpc.Server:
        calls = {"Enrol": self._enrol, "Sync": self._sync, "Fetch": self._fetch}
        # As a stream, a call's body is awaited and read only once its caller has been admitted.
        handlers = {name: grpc.stream_unary_rpc_method_handler(c) for name, c in calls.items()}
        handlers["Exchange"] = grpc.stream_stream_rpc_method_handler(self._exchange)
        server = grpc.server(
            ThreadPoolExecutor(_MOST_CALLS),
            [grpc.method_handlers_generic_handler(wire.SERVICE, handlers), _Others(self._foreign)],
            options=[*wire.OPTIONS, ("grpc.so_reuseport", 0), ("grpc.max_concurrent_streams", 8)],
            maximum_concurrent_rpcs=_MOST_CALLS,
        )
        authority = self._coordinator.authority
        own = authority.server_credential(split_address(self._coordinator.address)[0]).encode()
        tls = grpc.ssl_server_credentials([(own, own)], authority.certificate.encode(), True)
        try:
            server.add_secure_port(address, tls)
        except RuntimeError:
            mend = "See that nothing else uses the port, or name another with --listen."
            raise InputError(f"Cannot listen on {address}.", mend=mend) from None
        server.start()
        return server

    def send(self, site: str, parcel: Parcel) -> None:
        with self._lock:
            if connection := self._connections.get(site):
                return connection.parcels.put(parcel)
        return parcel.deliver(b"")

    def announce(self) -> None:
        """Have every site ask for the news."""
        for site in list(self._connections):
            self.send(site, _PULSE)

    def cut_the_unwelcome(self) -> None:
        for connection in list(self._connections.values()):
            try:
                self._register.admit(connection.fingerprint)
            except Denied as denied:
                self._register.note(f"Cut a connection. {denied}")
                connection.context.cancel()

    @contextmanager
    def _caller(self, context: ServicerContext) -> Iterator[str]:
        """The fingerprint of the caller's certificate. Refusals in the block are logged."""
        (certificate,) = context.auth_context()["x509_pem_cert"]
        fingerprint = certificates.fingerprint(certificate.decode())
        try:
            yield fingerprint
        except Denied as denied:
            self._register.note(f"Refused a call. {denied}")
            context.abort(grpc.StatusCode.PERMISSION_DENIED, str(denied))
        except ValueError:
            sql = "SELECT site FROM certificates WHERE fingerprint = ?"
            sender = self._register.value(sql, fingerprint) or "an unknown certificate"
            self._register.note(f"Refused a misshapen call from {sender}.")
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The call is misshapen.")

    def _foreign(self, spoken: str, context: ServicerContext) -> None:
        with self._caller(context) as fingerprint:
            site, _ = self._register.admit(fingerprint, invited=True)
            own = f"the coordinator speaks {wire.SERVICE}"
            self._register.note(f"{site} speaks {spoken}, and {own}. {SAME_VERSION}")
            context.abort(grpc.StatusCode.UNIMPLEMENTED, own)

    def _enrol(self, body: Iterator[bytes], context: ServicerContext) -> bytes:
        with self._caller(context) as fingerprint:
            self._register.admit(fingerprint, invited=True)
            enrolment = wire.Enrolment.model_validate_json(next(body, b""))
            return self._coordinator.enrol(fingerprint, enrolment).model_dump_json().encode()

    def _sync(self, body: Iterator[bytes], context: ServicerContext) -> bytes:
        with self._caller(context) as fingerprint:
            site, _ = self._register.admit(fingerprint)
            news = self._register.hear(site, wire.Standing.model_validate_json(next(body, b"")))
            return news.model_dump_json().encode()

    def _fetch(self, body: Iterator[bytes], context: ServicerContext) -> bytes:
        with self._caller(context) as fingerprint:
            site, _ = self._register.admit(fingerprint)
            wanted = wire.Wanted.model_validate_json(next(body, b""))
            if file := self._coordinator.file_for(site, wanted):
                return file.read_bytes()
            self._register.note(f"Refused {site} a file of {wanted.study[:12]}.")
            return context.abort(grpc.StatusCode.NOT_FOUND, "This site is offered no such file.")

    def _exchange(self, replies: Iterator[bytes], context: ServicerContext) -> Iterator[bytes]:
        """One message at a time. A reply's head is on record before anything reads the reply."""
        with self._caller(context) as fingerprint, suppress(grpc.RpcError):
            site, _ = self._register.admit(fingerprint)
            with self._connected(site, _Connection(fingerprint, context)) as parcels:
                for parcel in _paced(parcels):
                    reply = memoryview(b"")
                    try:
                        yield wire.frame(self._register.head(site), parcel.message)
                        if (content := next(replies, None)) is None:
                            return
                        head, message = wire.unframe(content)
                        if not self._lodge(site, context, head):
                            return
                        reply = message
                    finally:
                        parcel.deliver(reply)

    def _lodge(self, site: str, context: ServicerContext, head: str) -> bool:
        """A connection that a newer one has displaced may hold an older head."""
        with self._lock:
            if current := site in self._connections and self._connections[site].context is context:
                self._register.lodge(site, head)
        return current

    @contextmanager
    def _connected(self, site: str, connection: _Connection) -> Iterator[SimpleQueue[Parcel]]:
        connection.context.add_callback(lambda: connection.parcels.put(_PULSE))
        with self._lock:
            if earlier := self._connections.get(site):
                earlier.context.cancel()
            self._connections[site] = connection
        try:
            self._register.connect(site, True)
            self._register.note(f"{site} connected.")
            yield connection.parcels
        finally:
            with self._lock:
                if current := self._connections.get(site) is connection:
                    del self._connections[site]
            while not connection.parcels.empty():
                connection.parcels.get().deliver(b"")
            if current:
                self._register.connect(site, site in self._connections)
                self._register.note(f"{site} disconnected.")


def _paced(parcels: SimpleQueue[Parcel]) -> Iterator[Parcel]:
    """With a pulse first, and then now and again however busy the line is."""
    while True:
        yield _PULSE
        due = time.monotonic() + _PULSE_SECONDS
        with suppress(Empty):
            while (left := due - time.monotonic()) > 0:
                yield parcels.get(timeout=left)
