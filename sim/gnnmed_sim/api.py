"""The simulator from Python. `docs/tutorial.md` goes through it."""

from gnnmed.errors import InputError, StudyError
from gnnmed.records.partition import Partition
from gnnmed_sim.audit.verdict import Audit, audit
from gnnmed_sim.experiment import Findings, Method, comparison_methods, experiment, sweep_methods
from gnnmed_sim.faults import Faults
from gnnmed_sim.findings import write_findings
from gnnmed_sim.forecast import Assumptions, forecast
from gnnmed_sim.outputs import write_outputs
from gnnmed_sim.rehearsal import Rehearsal
from gnnmed_sim.simulation import Simulation
from gnnmed_sim.synthetic import Synthesis, synthesise

__all__ = [
    "Assumptions",
    "Audit",
    "Faults",
    "Findings",
    "InputError",
    "Method",
    "Partition",
    "Rehearsal",
    "Simulation",
    "StudyError",
    "Synthesis",
    "audit",
    "comparison_methods",
    "experiment",
    "forecast",
    "sweep_methods",
    "synthesise",
    "write_findings",
    "write_outputs",
]
