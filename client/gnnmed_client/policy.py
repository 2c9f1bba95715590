"""The limits that a site puts on every study, whoever approves it."""

from pathlib import Path

from pydantic import Field

from gnnmed.options import Options, read_toml, validate
from gnnmed_client.budget import Budget


class Policy(Options):
    lifetime_epsilon: float = Field(10.0, gt=0, description="The ε of all studies together.")
    lifetime_delta: float = Field(1e-4, gt=0, lt=1, description="The δ of all studies together.")
    largest_epsilon: float = Field(4.0, gt=0, description="The most that one study may ask.")
    largest_delta: float = Field(1e-5, gt=0, lt=1, description="The same for δ.")
    least_tolerance: int = Field(
        1, ge=0, description="Pinned sites that may side with the coordinator, at the least."
    )
    smallest_cohort: int = Field(10, ge=1, description="The fewest patients in a study.")
    approval_days: int = Field(365, ge=1, le=36_500, description="The longest an approval lasts.")
    same_patient_ids: bool = Field(
        False,
        description="True declares that a person has one id in every cohort, now and later. "
        "Each then has a lifetime budget of their own.",
    )
    allow_no_noise: bool = Field(
        False, description="A study without noise protects nobody, and uses up every budget."
    )
    allow_batches: bool = Field(
        False,
        description="Computing patients together is faster, but trusts the coordinator not to "
        "craft weights that magnify rounding.",
    )
    plugins: list[str] = Field([], description="The installed plug-ins that studies may use.")

    @property
    def lifetime(self) -> Budget:
        return Budget(self.lifetime_epsilon, self.lifetime_delta)


def read_policy(path: Path) -> Policy:
    return validate(Policy, read_toml(path), file=path)


def default_policy_text() -> str:
    return "\n".join(
        f"# {field.description}\n{name} = {str(field.default).lower()}\n"
        for name, field in Policy.model_fields.items()
    )
