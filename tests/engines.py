"""gnnmed's apps on Flower's own engines.

Start it with `isolation.isolated`, never by itself:

    python tests/engines.py superlink|ray FOLDER
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from deployed import COORDINATOR, deployed, until
from gnnmed.link.certificates import Authority
from gnnmed_sim.processes import free_port
from isolation import SWITCHES, raise_loopback
from scenarios.connectomes import write_connectomes
from support import ROOT


class Engine:
    def __init__(self, federation):
        self.federation, self.folder = federation, federation.folder / "flower"
        self.folder.mkdir()
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.port = free_port()

    def environment(self, party):
        (home := self.folder / party).mkdir(exist_ok=True)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        own = {"HOME": str(self.folder), "FLWR_HOME": str(home), "PATH": path}
        return self.federation.environment | SWITCHES | own

    def spawn(self, party, *words):
        with (self.folder / f"{party}.log").open("ab") as log:
            environment, command = self.environment(party), list(map(str, words))
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.federation.processes[f"flower {party}"] = process

    def flwr(self, *words):
        command, environment = ["flwr", *map(str, words)], self.environment("operator")
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr

    def start_superlink(self, *options):
        authority = Authority.create()
        ca, own = self.folder / "ca.pem", self.folder / "superlink.pem"
        ca.write_text(authority.certificate)
        own.write_text(authority.server_credential("127.0.0.1"))
        self.spawn(
            "superlink",
            *["flower-superlink", "--host", "127.0.0.1", "--port", self.port],
            *["--ssl-ca-certfile", ca, "--ssl-certfile", own, "--ssl-keyfile", own],
            *["--database", self.folder / "state.db", "--disable-runtime-dependency-installation"],
            *options,
        )
        Path(self.environment("operator")["FLWR_HOME"], "config.toml").write_text(
            "[superlink.consortium]\n"
            f'address = "127.0.0.1:{self.port}"\nroot-certificates = "{ca}"\n'
        )
        until(self._listens)

    def _listens(self):
        assert self.federation.processes["flower superlink"].poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def start_supernodes(self):
        for site in self.federation.sites:
            key, file = ec.generate_private_key(ec.SECP384R1()), self.folder / f"{site}.key"
            file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
            public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
            file.with_suffix(".pub").write_bytes(public)
            self.flwr("supernode", "register", file.with_suffix(".pub"), "consortium")
            self.spawn(
                site,
                *["flower-supernode", "--superlink", f"127.0.0.1:{self.port}"],
                *["--root-certificates", self.folder / "ca.pem"],
                *["--auth-supernode-private-key", file],
                *["--host", "127.0.0.1", "--port", free_port()],
                *["--node-config", f'site="{self.federation.home(site)}"'],
            )

    def run(self, digest, *options):
        folder = self.federation.folder
        config = f'coordinator="{folder / COORDINATOR}" study="{digest}" sites="{folder}/site?"'
        self.flwr("run", ROOT / "deploy/flower", "consortium", "--run-config", config, *options)

    def on_supernodes(self, digest):
        self.start_superlink("--enable-supernode-auth")
        self.start_supernodes()
        self.run(digest)

    def on_ray(self, digest):
        self.start_superlink("--simulation")
        nodes = len(self.federation.sites)
        self.run(
            digest,
            "--federation-config",
            f"num-supernodes={nodes} init-args-num-cpus=1 client-resources-num-cpus=1",
        )


def main(engine, folder):
    """A census on SuperNodes, where every message costs a new process; a whole study on Ray."""
    raise_loopback()
    write_connectomes(folder / "data", patients=40)
    study = folder / "data/study.toml"
    options = ["--census", 3] if engine == "superlink" else ["--set", "training.steps=2"]
    with deployed(folder, study, folder / "data/cohort.toml", sites=2) as federation:
        digest = federation.submit(study, "--flower", *options)
        federation.approve(digest)
        flower = Engine(federation)
        (flower.on_supernodes if engine == "superlink" else flower.on_ray)(digest)
        federation.finish(digest, seconds=900)
        federation.do(COORDINATOR, "report", digest, "--out", folder / "out")
        verified = {site: federation.ask(site, "verify") for site in federation.sites}
    (folder / "verified.json").write_text(json.dumps(verified))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
