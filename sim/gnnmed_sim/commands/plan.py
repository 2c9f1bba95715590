"""`gnnmed sim plan`"""

import json
from typing import Annotated

import typer
from typer import Option

from gnnmed.terminal.console import AsJson, listing, say

app = typer.Typer()


@app.command()
def plan(
    sizes: Annotated[str, Option(metavar="A,B,...", help="Patients at each site.")],
    prevalence: Annotated[float, Option(help="The share of patients who are cases.")] = 0.5,
    auc: Annotated[
        float, Option(help="The effect: the AUC with no noise and no end of patients.")
    ] = 0.85,
    features: Annotated[int, Option(help="Independent directions in which patients vary.")] = 500,
    epsilon: Annotated[str, Option(metavar="A,B,...", help="Budgets to try.")] = "1,3,8",
    delta: float = 1e-5,
    noise: Annotated[str, Option(help="shared or site.")] = "shared",
    tolerate: int = 1,
    repeats: Annotated[int, Option(help="Made-up consortia to average over.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Estimate what a consortium can expect, with no patient's data."""
    from gnnmed.options import validate
    from gnnmed_sim.forecast import Assumptions, forecast

    given = {"sizes": sizes.split(","), "prevalence": prevalence, "auc": auc, "features": features}
    given |= {"epsilon": epsilon.split(","), "delta": delta, "noise": noise, "tolerate": tolerate}
    table = forecast(validate(Assumptions, given | {"repeats": repeats}, file="gnnmed sim plan"))
    listing(json.loads(table.round(3).reset_index().to_json(orient="records")), as_json=as_json)
    if not as_json:
        say(
            "",
            "AUC is on new patients: its mean, lowest and highest over the made-up consortia.",
            "The width is that of the 95 % interval that the coordinator would get for it, and",
            "'unreadable' is how often noise would leave none. All rests on --auc and --features.",
        )
