"""Who gets through to a real coordinator, and who does not."""

import json
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from deployed import COORDINATOR, until
from gnnmed.errors import InputError
from gnnmed.link import certificates, wire
from gnnmed.link.dial import Barred, Line, Rebuffed, Unreachable
from gnnmed_client.membership import ask_news, dial
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def credential(authority, days=1):
    key, until = certificates.new_key(), datetime.now(UTC) + timedelta(days=days)
    return certificates.key_text(key) + authority.certify_site("site1", key.public_key(), until)


def connected(run):
    return [site["name"] for site in run.ask(COORDINATOR, "sites") if site["connected"]]


def assert_barred(run, site, words, *, heard=True):
    status, output = run.attempt(site, "renew")
    assert status == 1 and words in output, output
    assert any(words in entry.get("why", "") for entry in run.ask(site, "log"))
    assert not heard or words in run.events()


def test_bad_certificates_and_invitations_are_refused(run):
    coordinator, site = Coordinator(run.home(COORDINATOR)), Site(run.home("site1"))
    status, output = run.attempt("site1", "join", run.folder / "site1.invitation")
    assert status == 2 and "invitation of site1 has been used" in output
    assert "has been used" in run.events() and "has been used" in run.ask("site1", "log")[-1]["why"]

    run.do(COORDINATOR, "invite", "site1", "--replace", "--hours", 0, "--out", run.folder / "late")
    assert "invitation of site1 has expired" in run.attempt("site1", "join", run.folder / "late")[1]

    invitation = coordinator.invite("site1", term=timedelta(hours=1), replace=True)
    with (
        Line(invitation.address, invitation.authority, invitation.credential) as line,
        pytest.raises(Barred, match="good only for"),
    ):
        ask_news(site, line)

    coordinator.register.rows(
        "UPDATE certificates SET expires = ? WHERE site = 'site2'", time.time()
    )
    assert_barred(run, "site2", "certificate of site2 has expired")
    site.keep_key("link", credential(coordinator.authority))
    assert_barred(run, "site1", "is unknown")
    site.keep_key("link", credential(certificates.Authority.create()))
    assert_barred(run, "site1", "not from the consortium", heard=False)
    with (
        Line(run.address, coordinator.authority.certificate, site.key("link")) as line,
        pytest.raises(Unreachable),
    ):
        ask_news(site, line)


def test_a_site_trusts_only_the_authority_that_its_invitation_pinned(run):
    file = run.home("site1") / "link.json"
    link = json.loads(file.read_text())
    other = certificates.Authority.create()
    file.write_text(json.dumps(link | {"authority": other.certificate}))
    Site(run.home("site1")).keep_key("link", credential(other))
    assert_barred(run, "site1", "does not hold the certificate", heard=False)


def test_the_port_offers_four_calls_and_only_over_mutual_tls(run):
    site = Site(run.home("site1"))
    authority = json.loads((site.folder / "link.json").read_text())["authority"].encode()
    direct = [("grpc.enable_http_proxy", 0)]
    for channel in (
        grpc.insecure_channel(run.address, direct),
        grpc.secure_channel(run.address, grpc.ssl_channel_credentials(authority), direct),
    ):
        with channel, pytest.raises(grpc.RpcError) as error:
            channel.unary_unary(f"/{wire.SERVICE}/Sync")(b"{}", timeout=10)
        assert error.value.code() == grpc.StatusCode.UNAVAILABLE

    digest = run.submit(run.study, "--site", "site2", "--site", "site3")
    with dial(site) as line:
        assert not ask_news(site, line).offers
        with pytest.raises(Unreachable, match="no such file"):
            line.fetch(digest, "agreement")
        with pytest.raises(Unreachable, match="does not speak"):
            line._call("Submit", wire.Wanted(study=digest, item="model"), 10)
        with pytest.raises(Unreachable, match="misshapen"):
            line._call("Sync", wire.Wanted(study=digest, item="model"), 10)
        with pytest.raises(Unreachable, match="misshapen"):
            line.exchange(lambda head, message: b"x" * 5000)
    assert "Refused a misshapen call from site1" in run.events()


def test_an_oversized_message_is_refused_in_either_direction(run, monkeypatch):
    site = Site(run.home("site1"))
    with pytest.raises(Rebuffed, match="oversized"), dial(site) as line:
        line.exchange(lambda head, message: wire.frame("", bytes(wire.LARGEST_MESSAGE)))
    until(lambda: "site1 disconnected" in run.events(), 20)

    monkeypatch.setattr(wire, "OPTIONS", [("grpc.max_receive_message_length", 1000)])
    digest = run.submit(run.study)
    status, output = run.attempt("site2", "studies", digest)
    assert (
        status == 1 and "oversized" in output and "oversized" in run.ask("site2", "log")[-1]["why"]
    )


def test_a_barred_caller_is_refused_before_it_has_sent_its_body(run):
    authority, sent = Coordinator(run.home(COORDINATOR)).authority, threading.Event()
    with Line(run.address, authority.certificate, credential(authority)) as line:
        for method in ("Enrol", "Sync", "Fetch"):
            call = line._channel.stream_unary(f"/{wire.SERVICE}/{method}")
            error = call.future(iter(sent.wait, True), timeout=10).exception()
            assert error.code() == grpc.StatusCode.PERMISSION_DENIED
    sent.set()


def test_a_busy_coordinator_is_not_taken_for_an_oversized_message():
    authority = certificates.Authority.create()
    own = authority.server_credential("127.0.0.1").encode()
    handlers = {"Fetch": grpc.unary_unary_rpc_method_handler(lambda body, context: b"")}
    generic = grpc.method_handlers_generic_handler(wire.SERVICE, handlers)
    server = grpc.server(ThreadPoolExecutor(1), [generic], maximum_concurrent_rpcs=0)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(own, own)]))
    server.start()
    line = Line(f"127.0.0.1:{port}", authority.certificate, credential(authority))
    with line, pytest.raises(Unreachable, match="out of reach: Concurrent"):
        line.fetch("0" * 64, "model")
    server.stop(None)


def test_a_proxy_that_grpc_would_pass_by_is_refused(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("https_proxy", "socks5://127.0.0.1:1080")
    with pytest.raises(InputError, match="HTTPS_PROXY"):
        Line("127.0.0.1:8443", "", "")


def test_grpc_is_quiet_though_flower_is_imported_first(monkeypatch):
    monkeypatch.delenv("GRPC_VERBOSITY")
    code = "import os, gnnmed.link.codec; print(os.environ['GRPC_VERBOSITY'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "NONE\n"


def test_revoking_cuts_a_live_connection_and_renewing_does_not(run):
    run.start("site1", "site2")
    until(lambda: connected(run) == ["site1", "site2"])
    before = Site(run.home("site2")).key("link")
    run.do("site2", "renew")
    assert Site(run.home("site2")).key("link") != before

    run.do(COORDINATOR, "revoke", "site1")
    until(lambda: run.processes["site1"].poll() == 1, 30)
    assert "certificate of site1 is revoked" in (run.folder / "site1.log").read_text()
    assert "Cut a connection" in run.events()
    until(lambda: connected(run) == ["site2"], 30)

    run.do(COORDINATOR, "invite", "site1", "--replace", "--out", run.folder / "again")
    run.do("site1", "join", run.folder / "again")
    run.start("site1")
    until(lambda: connected(run) == ["site1", "site2"], 30)


def test_a_running_site_renews_its_certificate_in_good_time(run):
    coordinator, site = Coordinator(run.home(COORDINATOR)), Site(run.home("site1"))
    due = credential(coordinator.authority, days=-1)
    coordinator.register.certify(
        certificates.fingerprint(due), "site1", "certificate", time.time() + 99
    )
    site.keep_key("link", due)
    run.start("site1")
    until(lambda: not certificates.is_due(site.key("link")) and connected(run), 30)


def test_a_site_goes_through_its_proxy(run, monkeypatch):
    asked, port = [], int(run.address.rpartition(":")[2])

    def pour(source, sink):
        with suppress(OSError):
            while block := source.recv(1 << 16):
                sink.sendall(block)
            sink.shutdown(socket.SHUT_WR)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", port)) as onward:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=pour, args=[onward, self.request], daemon=True).start()
                pour(self.request, onward)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in ("no_proxy", "NO_PROXY", "https_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        site = Site(run.home("site1"))
        with dial(site) as line:
            assert ask_news(site, line).offers == []
        proxy.shutdown()
    assert asked[0].startswith(f"CONNECT {run.address} ")


def test_a_restored_coordinator_keeps_its_sites_and_fails_its_open_studies(run):
    digest = run.submit(run.study)
    run.approve(digest, ["site1"])
    run.do(COORDINATOR, "backup", run.folder / "server.backup", run.passphrase)
    assert not (run.folder / "server.backup").stat().st_mode & 0o077
    run.kill(COORDINATOR)
    assert run.attempt(COORDINATOR, "health")[0] == 1
    shutil.rmtree(run.home(COORDINATOR))
    run.do(COORDINATOR, "restore", run.folder / "server.backup", run.passphrase)
    run.start(COORDINATOR, "site1")
    until(lambda: Site(run.home("site1")).ledger.state(digest) == "ended", 30)
    assert run.status(digest)["state"] == "failed"
    assert run.ask("site1", "budget")["reserved"]["epsilon"] == 0
    assert run.attempt(COORDINATOR, "report", digest, "--out", run.folder / "out")[0] == 2
