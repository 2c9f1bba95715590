"""The study file: what a consortium agrees on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gnnmed.adaptation.options import Adaptation
from gnnmed.graphs.base import Builder, Layout, builders
from gnnmed.limits import Capped, check_size
from gnnmed.models.base import Architecture, architectures
from gnnmed.options import Options, override, read_settings, validate
from gnnmed.patients import Patient
from gnnmed.sections.assessment import Evaluation, Explanation, Uncertainty
from gnnmed.sections.inclusion import Criterion
from gnnmed.sections.pretraining import Pretraining
from gnnmed.sections.start import Start
from gnnmed.sections.training import Training
from gnnmed.sections.variables import Variable
from gnnmed.splits import Part, Split
from gnnmed.strategies.base import Strategy, strategies
from gnnmed.tasks.base import Task, tasks


class Privacy(Options):
    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(1e-5, ge=1e-12, le=1e-3)
    noise: Literal["shared", "site", "off"] = "shared"
    tolerate: int = Field(1, ge=0)
    """How many sites may side with the coordinator under shared noise."""


class Consortium(Options):
    quorum: int | None = Field(None, ge=1)
    """The fewest sites in a round. By default half the roster, and more than `tolerate`."""
    deadline: float = Field(600, gt=0, le=30 * 86400)
    """Seconds to wait for a site that goes quiet in a round."""
    test_only: list[str] = []
    """Sites that never train or calibrate: all their patients are in the test part."""


class Study(Options):
    name: str = Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")
    target: Annotated[SerializeAsAny[Task], BeforeValidator(tasks.parse)]
    variables: dict[str, Variable] = {}
    """Facts about patients, such as age. Each case carries them in this order, as `variables`."""
    graph: Annotated[SerializeAsAny[Builder], BeforeValidator(builders.parse)]
    privacy: Privacy
    model: Annotated[SerializeAsAny[Architecture], BeforeValidator(architectures.parse)]
    include: dict[str, Criterion] = {}
    """What a record must meet, by column."""
    census: bool = False
    """Only count the patients, to see whether the study is feasible."""
    strategy: Annotated[SerializeAsAny[Strategy], BeforeValidator(strategies.parse)]
    training: Training = Field(Training(), validate_default=True)
    pretraining: Pretraining | None = None
    adaptation: Adaptation = Adaptation()
    start: Start | None = None
    split: Split
    consortium: Consortium = Consortium()
    uncertainty: Uncertainty = Uncertainty()
    evaluation: Evaluation = Evaluation()
    explanation: Explanation = Explanation()
    device: Literal["auto", "cpu"] = "auto"
    """With `auto`, a site that has a CUDA GPU computes its clipped sums there."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_defaults(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        if isinstance(data.get("start"), dict):
            start = Start.model_validate(data["start"], context=info.context)
            data = {**start.inherited, **data, "start": start}
        split = data.get("split", {})
        if isinstance(split, dict):
            split = {"salt": str(data.get("name", "")), **split}
        training = data.get("training")
        alone = isinstance(training, dict) and training.get("local_steps", 1) != 1
        return {
            "model": {},
            "strategy": {"kind": "fedavg"} if alone else {},
            **data,
            "split": split,
        }

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        with Capped():  # Some checks build the model.
            self._check_parts()
            check_size(self)
        return self

    def _check_parts(self) -> None:
        if inside := sorted(set(self.include) & set(self.graph.supplies)):
            raise ValueError(
                f'include needs a column of the cohort, and "{inside[0]}" is in files.'
            )
        self.target.check(self.layout)
        within = self.target.per_node or set(self.target.columns) & set(self.graph.supplies)
        if within and self.target.per == "patient":
            raise ValueError("These labels vary within a record. Remove target.per.")
        self.model.check(self.layout)
        self.uncertainty.check(self.target)
        self.evaluation.check(self.variables)
        self.explanation.check(lambda: self.model.build(self.layout, self.target.outputs))
        if self.uncertainty.ensemble > 1 and self.adaptation.states != "none":
            raise ValueError(
                "An ensemble's members have different states, so adaptation.states cannot align "
                "them. Remove it or uncertainty.ensemble."
            )
        self.model.check_target(self.layout, self.target)
        if self.training.local_steps > 1 and self.privacy.noise == "shared":
            raise ValueError(
                "Under shared noise a round is one step, since a site's own share of the noise "
                'protects nobody. Remove training.local_steps, or set privacy.noise = "site".'
            )
        if self.strategy.needs == "updates" and self.privacy.noise == "shared":
            raise ValueError(
                f'strategy.kind = "{self.strategy.kind}" reads each site\'s update unmasked, which '
                'shared noise does not protect. Set privacy.noise = "site", or use "fedsgd".'
            )
        self.strategy.check(self.training.local_steps)
        self.adaptation.check(self)
        if self.pretraining:
            self.pretraining.check(self)
        if self.start:
            self.start.check(self)
        if not self.split.test and not self.consortium.test_only:
            raise ValueError("split.test is 0, so name some sites in consortium.test_only.")

    @field_validator("model", mode="before")
    @classmethod
    def _target_or_graph_picks_the_model(cls, model: Any, info: ValidationInfo) -> Any:
        parts = [info.data[name] for name in ("target", "graph") if name in info.data]
        kind = next((part.default_model for part in parts if part.default_model), None)
        return {"kind": kind, **model} if kind and isinstance(model, dict) else model

    @field_validator("graph")
    @classmethod
    def _graph_may_read_variables(cls, graph: Builder, info: ValidationInfo) -> Builder:
        return graph.given(info.data["variables"]) if "variables" in info.data else graph

    @field_validator("training")
    @classmethod
    def _strategy_sets_local_steps(cls, training: Training, info: ValidationInfo) -> Training:
        if "local_steps" in training.model_fields_set or {"strategy", "privacy"} - set(info.data):
            return training
        steps = info.data["strategy"].local_steps(shared=info.data["privacy"].noise == "shared")
        return training.model_copy(update={"local_steps": steps})

    @field_validator("variables", "include")
    @classmethod
    def _in_a_fixed_order(cls, table: dict[str, Any]) -> dict[str, Any]:
        """A study travels as JSON with sorted keys, so no meaning may hang on another order."""
        return dict(sorted(table.items()))

    def part(self, patient: str, site: str) -> Part:
        return "test" if site in self.consortium.test_only else self.split.part(patient)

    def in_part(self, part: Part, patients: Iterable[Patient]) -> list[Patient]:
        return [patient for patient in patients if self.part(patient.id, patient.site) == part]

    def without_noise(self) -> Self:
        privacy = self.privacy.model_copy(update={"noise": "off"})
        return self.model_copy(update={"privacy": privacy})

    @property
    def layout(self) -> Layout:
        """The graphs, as the model must take them."""
        return replace(
            self.graph.layout,
            per_node=self.target.per_node,
            variables=self.variables,
            labels=self.target.label_names,
            private=self.private,
        )

    @property
    def graph_recipe(self) -> str:
        """Studies with the same recipe have the same graphs."""
        return self.model_dump_json(include={"graph", "target", "variables", "include"})

    @property
    def frozen(self) -> bool:
        """Whether the study only evaluates an earlier model."""
        return self.start is not None and self.start.frozen

    @property
    def private(self) -> bool:
        return self.privacy.noise != "off"

    @property
    def columns(self) -> list[str]:
        """The columns that every cohort must supply, by the study's names."""
        wanted = dict.fromkeys(
            [*self.target.columns, *self.graph.columns, *self.variables, *self.include]
        )
        return [column for column in wanted if column not in self.graph.supplies]


def load_study(
    path: Path | str,
    *,
    data: Path | None = None,
    settings: Sequence[str] = (),
    run_files: bool = False,
) -> Study:
    """Read a study file, with `KEY=VALUE` settings laid over it.

    `run_files` lets a kind be `file.py:Class`, and runs that file. It is for the simulator alone.
    """
    content = read_settings(path := Path(path), "study")
    for setting in settings:
        override(content, setting)
    folders = [path.parent, *([data] if data else [])]
    source = f"{path} with --set" if settings else path
    context = {"folders": folders, "run_files": run_files}
    return validate(Study, content, file=source, context=context)
