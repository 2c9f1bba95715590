"""All three attacks, with the study's privacy and without, and their section of the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from matplotlib.figure import Figure

from gnnmed.errors import InputError
from gnnmed.patients import Patient
from gnnmed.report.drawing import COLOURS, FAINT, as_svg, blank_chart
from gnnmed.report.page import render
from gnnmed.study import Study
from gnnmed.tasks.curves import Curve
from gnnmed_sim.audit.canaries import CanaryBound, canary_bound
from gnnmed_sim.audit.membership import Membership, infer_membership
from gnnmed_sim.audit.reconstruction import reconstruct

_GUESSES_WITHOUT_NOISE = 60
_OFF_STEPS = 5
"""Canaries show at once without noise, so they need no long training."""


@dataclass(frozen=True)
class Attacks:
    canaries: CanaryBound
    membership: Membership
    reconstruction: float | None


@dataclass(frozen=True)
class Audit:
    claimed: float
    private: Attacks
    off: Attacks

    @property
    def passed(self) -> bool:
        return self.private.canaries.epsilon <= self.claimed

    def figures(self) -> dict[str, Any]:
        def of(attacks: Attacks) -> dict[str, Any]:
            return {
                "canaries": asdict(attacks.canaries),
                "membership_auc": attacks.membership.auc,
                "true_positives_at_1_percent": attacks.membership.true_positives,
                "reconstruction": attacks.reconstruction,
            }

        outcome = {"claimed_epsilon": self.claimed, "passed": self.passed}
        return outcome | {"private": of(self.private), "off": of(self.off)}

    def section(self) -> str:
        runs = {"With privacy": self.private, "Privacy off": self.off}
        drawn = {"membership": _membership_figure(runs)}
        return render("audit.html", audit=self, runs=runs, drawn=drawn)


def audit(
    study: Study, patients: Sequence[Patient], *, guesses: int = 400, seed: int | None = None
) -> Audit:
    if not study.private or study.frozen or study.census:
        raise InputError("An audit needs a study that trains, with its privacy on.")
    if guesses < 20:
        raise InputError(f"An audit of {guesses} guesses could not fail.", mend="Make 20 or more.")
    off = study.without_noise()
    brief = off.model_copy(
        update={"training": off.training.model_copy(update={"steps": _OFF_STEPS})}
    )
    return Audit(
        study.privacy.epsilon,
        Attacks(
            canary_bound(study, patients, guesses=guesses, seed=seed),
            infer_membership(study, patients, seed=seed),
            reconstruct(study, patients, seed=seed),
        ),
        Attacks(
            canary_bound(brief, patients, guesses=min(guesses, _GUESSES_WITHOUT_NOISE), seed=seed),
            infer_membership(off, patients, seed=seed),
            reconstruct(brief, patients, seed=seed),
        ),
    )


@as_svg
def _membership_figure(runs: Mapping[str, Attacks]) -> Figure:
    figure, axes = blank_chart(4, 3.6)
    axes.plot([1e-3, 1], [1e-3, 1], color=FAINT, linestyle=":")
    for (name, attacks), colour in zip(runs.items(), COLOURS, strict=False):
        curve = Curve.exact(attacks.membership.members, attacks.membership.scores)
        axes.plot(*curve.roc(), color=colour, label=name)
    axes.set(xscale="log", yscale="log", xlim=(3e-3, 1), ylim=(3e-3, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0.01, 0.1, 1], ["1 %", "10 %", "100 %"])
    axes.set(xlabel="Outsiders accused", ylabel="Training patients found")
    axes.legend(loc="lower right")
    return figure
