"""The outputs of a census."""

from pathlib import Path
from typing import Any

from gnnmed.report.page import render
from gnnmed.storage.results import write_results
from gnnmed.study import Study


def write_census(
    out: Path, writer: str, study: Study, released: dict[str, Any]
) -> list[dict[str, Any]]:
    """Write `report.html` and `results.json`. Gives the table, rounded, with 95 % margins."""
    census = released["census"]
    rows = [
        row | {"patients": round(row["patients"]), "give_or_take": round(1.96 * census["noise"])}
        for row in census["table"]
    ]
    results = {"name": study.name, "privacy": study.privacy.model_dump(), "released": released}
    page = render("census.html", study=study, census=census, rows=rows)
    write_results(out, writer, results, [("report.html", page)])
    return rows
