"""Kill the parties of a study at random moments, and check each ledger against what left."""

import hashlib
import json
import random
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from deployed import COORDINATOR, Deployed, deployed, until
from gnnmed.privacy.noise import SecretRandom
from gnnmed_client.door import Door
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator
from scenarios.connectomes import write_connectomes

STUDY = "the study's process"


def tap(arguments):
    """Note, outside the site's folder, every reply that passes the door and all noise drawn."""
    home, release, normal = Path(arguments[-1]), Door.release, SecretRandom.normal

    def note(kind, *fields):
        with home.with_suffix(f".{kind}").open("a") as file:
            file.write(json.dumps(fields) + "\n")

    def noted_release(door, request):
        reply = release(door, request)
        note("sent", request.terms.round, request.digest.hex(), hashlib.sha256(reply).hexdigest())
        return reply

    def noted_normal(generator, count):
        values = normal(generator, count)
        note("noise", float(values[0]))
        return values

    Door.release, SecretRandom.normal = noted_release, noted_normal


class Tapped(Deployed):
    prepare = staticmethod(tap)

    def noted(self, site, kind):
        file = self.home(site).with_suffix(f".{kind}")
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [tuple(json.loads(line)) for line in lines]

    def check(self, name):
        """Gives how many replies the site sent more than once."""
        sent, noise = self.noted(name, "sent"), self.noted(name, "noise")
        entries = Site(self.home(name), as_found=True).witness.verify()
        logged = {
            (e["round"], e["request"], e["reply"]) for e in entries if e["event"] == "released"
        }
        assert set(sent) <= logged, "A ledger shows less than was sent."
        payloads = defaultdict(set)
        for number, request, reply in sent:
            payloads[number].add(reply)
            payloads[request].add(reply)
        assert all(len(each) == 1 for each in payloads.values()), "A mask covered two payloads."
        assert len(set(noise)) == len(noise) >= len(set(sent)), "Noise was used twice."
        return len(sent) - len(set(sent))


def kill_at_random(folder, kills, seed):
    chance, killed = random.Random(seed), Counter()
    write_connectomes(folder / "data", patients=60)
    study = folder / "data/study.toml"
    with deployed(folder, study, folder / "data/cohort.toml", kind=Tapped) as run:
        run.start(*run.sites)
        digest = run.submit(study, "--set", f"training.steps={12 * kills + 20}")
        run.approve(digest)
        register, reached = Coordinator(run.home(COORDINATOR)).register, 0

        def progress():
            return register.studies()[digest]["round"]

        for number in range(kills):
            if chance.random() < 0.8 or not number:  # Or else it may be during a recovery.
                until(lambda reached=reached: progress() > reached, pause=0.005)
            time.sleep(chance.uniform(0, 0.06))
            assert register.studies(live=True), "The study ended before the last kill."
            victim = [COORDINATOR, chance.choice(run.sites), STUDY, chance.choice(run.sites)][
                number % 4
            ]
            if victim == STUDY:
                parent = psutil.Process(run.processes[COORDINATOR].pid)
                until(lambda parent=parent: parent.children(recursive=True)[1:])[0].kill()
            else:
                run.kill(victim)
            reached = progress()
            killed[victim if victim not in run.sites else "a site"] += 1
            if victim in run.sites:
                run.check(victim)
            if victim != STUDY:
                run.start(victim)
        run.finish(digest)
        resent = sum(map(run.check, run.sites))
        released = json.loads(
            (run.home(COORDINATOR) / "studies" / digest / "released.json").read_text()
        )
        for site in run.sites:
            assert len(set(run.noted(site, "sent"))) == released["rounds_by_site"][site]
            assert run.ask(site, "budget")["reserved"]["epsilon"] == 3
    return {"killed": dict(killed), "replies_resent": resent} | {
        name: released[name] for name in ("rounds", "rounds_by_site", "lost_rounds")
    }
