"""One study over a bad network: delay, lost packets, one site cut off, and then all of them.

    sudo python benchmarks/bad_network.py

The coordinator and three sites each get a network namespace, and none has a route to anywhere else.
It needs Debian's iproute2, nftables, vde-switch and vde-wirefilter. A fault stops the script.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from crashes import Tapped
from deployed import deployed
from gnnmed_server.coordinator import Coordinator
from gnnmed_sim.processes import COORDINATOR, until
from scenarios.connectomes import write_connectomes

SITES, NET = ["site1", "site2", "site3"], "10.77.0"
DELAY_MS, LOSS_PERCENT, DEADLINE = 100, 2, 10
NEW_NETWORK = 0x40000000


def namespace(site):
    return f"gnnmed-{os.environ['GNNMED_NETWORK']}-{site}"


def do(line, site=None, text=None):
    inside = ["ip", "netns", "exec", namespace(site)] if site else []
    subprocess.run([*inside, *line.split()], check=True, text=True, input=text)


def drop(site, percent):
    rule = "drop" if percent == 100 else f"numgen random mod 100 < {percent} drop"
    chains = "".join(
        f"chain {way} {{ type filter hook {way} priority 0; {rule}; }}\n"
        for way in ("input", "output")
    )
    do("nft -f -", site, f"flush ruleset\ntable ip bad {{\n{chains}}}\n")


def libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name} failed. Run this as root.")


def lay_cables(stack, folder):
    """This process moves to a new namespace, where a slow wire leads to the sites' bridge."""
    libc("unshare", NEW_NETWORK)
    do("ip link add sites type bridge")
    for tap in ("near", "far"):
        do(f"ip tuntap add {tap} mode tap")
    do("ip link set far master sites")
    do(f"ip address add {NET}.1/24 dev near")
    do("ip link set far arp off")
    do("ip link set sites arp off")
    for link in ("lo", "sites", "near", "far"):
        do(f"ip link set {link} up")
    for host, site in enumerate(SITES, 2):
        do(f"ip netns add {namespace(site)}")
        stack.callback(do, f"ip netns delete {namespace(site)}")
        do(f"ip link add {site} type veth peer name cable netns {namespace(site)}")
        do(f"ip link set {site} master sites up")
        do(f"ip address add {NET}.{host}/24 dev cable", site)
        do("ip link set cable up", site)
        drop(site, LOSS_PERCENT)
    hub = folder / "hub"
    for line in (
        f"vde_switch --hub --tap far --sock {hub}",
        f"wirefilter -v {hub}:tap://near -d {DELAY_MS}",
    ):
        process = subprocess.Popen(line.split(), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        stack.enter_context(process)
        stack.callback(process.kill)
        until((hub / "ctl").exists, 30)


def move_in(arguments):
    if arguments[0] == "site":
        with Path("/run/netns", namespace(Path(arguments[-1]).name)).open() as place:
            libc("setns", place.fileno(), NEW_NETWORK)
    Tapped.prepare(arguments)


class Apart(Tapped):
    prepare = staticmethod(move_in)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.address = f"{NET}.1:8443"
        self.environment["no_proxy"] = f"{NET}.1"


def disturb(run, study):
    run.start(*SITES)
    options = ["--set", "training.steps=150", "--set", f"consortium.deadline={DEADLINE}"]
    digest = run.submit(study, *options)
    run.approve(digest)
    register = Coordinator(run.home(COORDINATOR)).register

    def advance(rounds):
        goal = register.studies()[digest]["round"] + rounds
        until(lambda: register.studies()[digest]["round"] >= goal, 150)
        return time.monotonic()

    def returns(sites):
        """Mend their cables. Gives how long each then takes to answer a new round."""
        last, healed, back = register.studies()[digest]["round"], time.monotonic(), {}
        for site in sites:
            drop(site, LOSS_PERCENT)

        def all_are_back():
            for site in sites:
                if site not in back and run.noted(site, "sent")[-1][0] > last:
                    back[site] = round(time.monotonic() - healed, 1)
            return len(back) == len(sites)

        until(all_are_back, 150)
        return back

    start = advance(5)
    figures = {"seconds_a_round": round((advance(5) - start) / 5, 2)}
    drop("site3", 100)
    advance(4)
    figures["seconds_to_return"] = {"alone": returns(["site3"])}
    for site in SITES:
        drop(site, 100)
    time.sleep(2 * DEADLINE)
    figures["seconds_to_return"]["together"] = returns(SITES)
    run.finish(digest, 200)

    for site in SITES:
        run.check(site)
        assert run.ask(site, "budget")["reserved"]["epsilon"] == 3
    results = json.loads((run.home(COORDINATOR) / "studies" / digest / "released.json").read_text())
    return figures | {name: results[name] for name in ("rounds", "rounds_by_site", "lost_rounds")}


if __name__ == "__main__":
    os.environ["GNNMED_NETWORK"] = str(os.getpid())
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        lay_cables(stack, folder := Path(name))
        write_connectomes(data := folder / "data", patients=60)
        with deployed(folder, data / "study.toml", data / "cohort.toml", kind=Apart) as run:
            print(json.dumps(disturb(run, data / "study.toml"), indent=2))
