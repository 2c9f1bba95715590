"""Offering a study to its sites."""

import json
import secrets
import time
from collections.abc import Sequence

from gnnmed.agreement import Agreement, runnable_agreement
from gnnmed.errors import InputError, nearest
from gnnmed.link import wire
from gnnmed.options import validate
from gnnmed.plan import Plan
from gnnmed.public_file import keep_public_file, public_files
from gnnmed.storage.files import write_whole
from gnnmed.study import Study
from gnnmed_server.coordinator import Coordinator


def submit(
    coordinator: Coordinator,
    study: Study,
    sites: Sequence[str] = (),
    *,
    held: bool = False,
    elsewhere: bool = False,
) -> Agreement:
    """By default the roster is every site. A study that runs `elsewhere` is not started here."""
    register = coordinator.register
    members = {n: s for n, s in register.sites().items() if s["mask_key"] and not s["revoked"]}
    if not members:
        raise InputError("No site has joined yet.", mend="Run `gnnmed server invite NAME`.")
    for site in sites:
        if site not in members:
            raise InputError(f'"{site}" has not joined, or is revoked. {nearest(site, members)}')
    chosen = {name: members[name] for name in sites or members}
    terms = {
        "study": study,
        "roster": {name: site["mask_key"] for name, site in chosen.items()},
        "ledgers": {name: site["ledger"] for name, site in chosen.items()},
        "nonce": secrets.token_hex(16),
    }
    agreement = validate(Agreement, terms, file=study.name)
    Plan(study)
    wire.check_study_size(agreement.text.encode())
    files = {file.sha256: file for file in public_files(study)}
    if sum(file.path.stat().st_size for file in files.values()) > wire.LARGEST_PUBLIC_FILES:
        rule = f"The public files may have {wire.LARGEST_PUBLIC_FILES >> 20} MiB in all."
        raise InputError(rule, file=study.name, mend="Use smaller ones.")
    for file in public_files(study):
        if files[file.sha256].name != file.name:
            rule = f"This is the same file as {files[file.sha256].name}."
            raise InputError(rule, file=file.path, mend="Use one name for it.")
        keep_public_file(coordinator.public, file.name, file.path.read_bytes())
    digest = agreement.digest
    write_whole(coordinator.study_folder(digest) / "agreement.json", agreement.text, durable=True)
    cost = (study.privacy.epsilon, study.privacy.delta) if study.private else (None, None)
    names = json.dumps({sha256: file.name for sha256, file in files.items()})
    with register.transaction() as db:
        db.execute(
            "INSERT INTO studies (digest, name, epsilon, delta, quorum, files, submitted, held, "
            "elsewhere) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (digest, study.name, *cost, agreement.quorum, names, time.time(), held, elsewhere),
        )
        db.executemany(
            "INSERT INTO seats (study, site) VALUES (?, ?)", [(digest, s) for s in chosen]
        )
        register.note(f"Submitted {study.name} ({digest[:12]}) to {len(chosen)} sites.")
    return agreement


def submitted(coordinator: Coordinator, digest: str) -> Agreement:
    text = (coordinator.study_folder(digest) / "agreement.json").read_text("utf-8")
    return runnable_agreement(text, digest, coordinator.public)
