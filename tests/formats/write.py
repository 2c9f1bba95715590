"""Write this version's stored formats into a new folder: `python tests/formats/write.py FOLDER`.

Two synthetic sites run a short study. The folders of released versions are never written again:
a change of format gets a folder of its own beside them. The only private keys that are kept are
the throwaway ones in the backups.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from keys import keys_text

from gnnmed.building import build_patients
from gnnmed.cohort import load_cohort
from gnnmed.link.wire import Standing
from gnnmed.predictions import predict
from gnnmed.storage.model_file import SavedModel, guarantee, save_model
from gnnmed.study import load_study
from gnnmed_client import audit, pack
from gnnmed_client.app import client_app
from gnnmed_client.approval import approve
from gnnmed_client.budget import Budget
from gnnmed_client.ledger import Approval
from gnnmed_client.site import Site
from gnnmed_server.coordinator import Coordinator
from gnnmed_server.federation import Federation
from gnnmed_server.journal import Journal
from gnnmed_server.procedure import conduct
from gnnmed_server.submission import submit
from gnnmed_sim.grid import LocalGrid
from gnnmed_sim.synthetic import Synthesis, synthesise


def dump(database, path):
    with closing(sqlite3.connect(database.path)) as db:
        lines = [*db.iterdump(), f"PRAGMA user_version = {database.VERSION};\n"]
    path.write_text("\n".join(lines).replace(",Inf,", ",9e999,"))


def standing(site):
    keys = {"mask_key": site.mask_key, "ledger": site.ledger.identity}
    return Standing(**keys, version=version("gnnmed"), stances={})


def write(out, work):
    data = out / "cohort"
    synthesise(Synthesis(sites=2, patients=6, regions=5, points=12, planted=2), data)
    study = load_study(data / "study.toml", settings=["training.steps=3", "privacy.noise=site"])
    cohort = load_cohort(data / "cohort.toml", study)
    coordinator = Coordinator.create(work / "coordinator", "coordinator.example.org:8443")
    register = coordinator.register
    sites = [Site.create(work / name, name, work / "anchors") for name in ("site1", "site2")]
    for site in sites:
        register.seat(site.name, site.witness.public_key)
        register.hear(site.name, standing(site))
    agreement = submit(coordinator, study)
    for site in sites:
        shutil.copytree(coordinator.public, site.public, dirs_exist_ok=True)
        patients = build_patients(study, [cohort], site.subfolder("records")).patients
        own = [patient for patient in patients if patient.site == site.name]
        approve(site.ledger, agreement, own, lifetime=Budget(10, 1e-4))

    class Kept(Journal):
        def finish(self, done):
            shutil.copy(self._path(done.terms.round, "request"), work)
            super().finish(done)

    doors = {node: site.door() for node, site in enumerate(sites, 100)}
    grid = LocalGrid(client_app(lambda context: doors[context.node_id]), list(doors))
    journal = Kept(work / "journal")
    network = conduct(Federation(grid, agreement, journal=journal), seed=0).network
    register.move(agreement.digest, "finished")
    site, ledger = sites[0], sites[0].ledger
    ledger.withdraw(["p00001"])
    refunded = Approval(audit.hash_of("{}"), "refunded", "{}", Budget(1, 1e-6), "")
    ledger.approve(refunded, [], lifetime=Budget(10, 1e-4), plan={})
    ledger.end(refunded.study)

    pack.export(site, out / "pack")
    (offer,) = register.hear(site.name, standing(site)).offers
    (site.study_folder(offer.study) / "offer.json").write_text(offer.model_dump_json())
    for party in (site, coordinator):
        party.backup(out / f"{party.ROLE}.backup", lambda: "the backups of the tests")
    dump(ledger, out / "ledger.sql")
    dump(register, out / "register.sql")
    (out / "journal").mkdir()
    shutil.copy(work / "journal/000003.total", out / "journal")
    shutil.copy(work / "000004.request", out / "journal")
    (out / "agreement.json").write_text(agreement.text)
    (out / "keys.txt").write_text(keys_text())
    shutil.copytree(coordinator.public, out / "public")
    save_model(out / "model.safetensors", SavedModel(study, network, guarantee(study)))
    total = journal.finished(3).outcome
    expected = {
        "digest": agreement.digest,
        "audit_key": site.witness.public_key,
        "totals": ledger.totals(),
        "total": {"values": total.values.tolist(), "noise": total.noise},
        "request": journal.finished(4).terms.model_dump(),
        "predictions": predict(network.eval(), patients).select_dtypes(float).to_dict("list"),
    }
    (out / "expected.json").write_text(json.dumps(expected) + "\n")
    for name in ("truth.json", "atlas.nii.gz", "study.toml"):
        (data / name).unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), Path(scratch))
