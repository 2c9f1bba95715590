"""What an administrator reads before approving a study. All of it follows from the study's plan."""

import textwrap

from gnnmed.plan import Allowance, Plan
from gnnmed.public_file import public_files
from gnnmed.registry import plugins_in
from gnnmed.splits import PARTS
from gnnmed.study import Study
from gnnmed.terminal.console import cell
from gnnmed_client.approval import cost_of
from gnnmed_client.review import Review

_WIDTH = 100


def screen(review: Review) -> dict[str, list[str]]:
    """Sentences, under their headings."""
    agreement, study = review.agreement, review.agreement.study
    budget = [
        f"The study reserves {cost_of(study)} at once. Only one that sends nothing is refunded."
    ]
    whose = "each of its patients" if review.policy.same_patient_ids else "the site"
    return {
        "Study": [f"Name: {study.name}", f"Digest: {agreement.digest}", *_purpose(review)],
        "Data used": _data(review),
        "What leaves the site": [
            "Only these sums over patients. Each patient's part in a sum is capped"
            + (", and noise is added before it leaves." if study.private else "."),
            *_releases(study),
            "A masked sum can be read only as part of the total of all the sites in its round.",
            "That the site takes part, and when it answers, is not hidden.",
        ],
        "Guarantee": _guarantee(review),
        "Other sites": [
            *(f"{name} {agreement.roster[name]} {trust}" for name, trust in review.peers.items()),
            f"A round needs {agreement.quorum} of the {len(agreement.roster)} sites.",
        ],
        "Budget": [*budget, f"At least {review.remaining} will remain for {whose}."],
    }


def lines(sections: dict[str, list[str]]) -> list[str]:
    def wrapped(sentence: str) -> list[str]:
        return textwrap.wrap(sentence, _WIDTH, initial_indent="  ", subsequent_indent="    ")

    return [
        line
        for heading, sentences in sections.items()
        for line in [heading, *(part for text in sentences for part in wrapped(text)), ""]
    ]


def _purpose(review: Review) -> list[str]:
    study = review.agreement.study
    target = cell(study.target.columns or study.target.kind)
    aim = f"a {study.model.kind} model that predicts {target}"
    said = [
        "A census: it trains nothing."
        if study.census
        else f"It {'tests' if study.frozen else 'trains'} {aim}."
    ]
    said += [f"Public file: {file.name} ({file.sha256[:16]})" for file in public_files(study)]
    return said + [f"It runs the plug-in {part.kind}." for part in plugins_in(study)]


def _data(review: Review) -> list[str]:
    site, study, built = review.site, review.agreement.study, review.built
    files = f", and files made into {study.graph.kind} graphs" if study.graph.needs_files else ""
    said = [f"Columns: {cell(study.columns)}{files}."]
    said += [f"Only patients with {name} {rule}." for name, rule in study.include.items()]
    if built:
        parts = [study.part(patient.id, site.name) for patient in built.patients]
        split = ", ".join(f"{parts.count(part)} {part}" for part in PARTS)
        said += [
            f"Cohort {review.cohort}: {site.cohorts[review.cohort]['file']}",
            f"{len(parts)} patients: {split}. These counts stay here.",
            *(f"Rows left out, {why}: {rows}." for why, rows in built.left_out.items()),
            "Approval fixes these records. Later changes to the files do not reach the study.",
        ]
    return said


def _releases(study: Study) -> list[str]:
    """By the patients whom they read, and the largest first."""
    said = []
    plan = sorted(Plan(study).values(), key=lambda allowance: -allowance.share)
    for parts in sorted({a.claim.parts for a in plan}, key=lambda p: list(map(PARTS.index, p))):
        said.append(f"From the {' and '.join(parts)} patients:")
        said += [_release(a, study.private) for a in plan if a.claim.parts == parts]
    return said


def _release(allowance: Allowance, private: bool) -> str:
    claim = allowance.claim
    way = "UNMASKED: read site by site" if claim.by_site else "masked"
    notes = [way]
    if private:
        notes.insert(0, f"{allowance.share:.0%} of their budget")
        notes += ["this site adds all the noise"] * claim.whole_noise
    notes += ["a noised copy stays here"] * claim.remembers
    return f"- {claim.purpose} ({'; '.join(notes)})."


def _guarantee(review: Review) -> list[str]:
    study, unpinned = review.agreement.study, len(review.unpinned)
    if not study.private:
        return ["NONE. No noise is added, and the sums can reveal single patients."]
    spare = review.agreement.tolerated - unpinned
    if study.privacy.noise == "site":
        against = "It holds against everyone outside this site."
    elif spare < 0:
        against = "It holds only if the sites that are not pinned are real and honest."
    else:
        others = f"the {unpinned} not pinned and " * bool(unpinned)
        against = f"It holds against the coordinator with {others}any {spare} of the pinned sites."
    return [
        f"Differential privacy for each patient, with {cost_of(study)}: whatever is sent would be "
        "nearly as likely had any one patient been left out.",
        against,
        "A person who is a patient at several of the sites has a weaker guarantee: ε and δ grow "
        "with the number of those sites.",
    ]
