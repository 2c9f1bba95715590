"""The outputs of a census."""

import json
from pathlib import Path
from typing import Any

from gnnmed.report.page import render
from gnnmed.storage.files import write_whole
from gnnmed.study import Study


def write_census(out: Path, study: Study, released: dict[str, Any]) -> list[dict[str, Any]]:
    """Write `report.html` and `results.json`. Gives the table, rounded, with 95 % margins."""
    census = released["census"]
    rows = [
        row | {"patients": round(row["patients"]), "give_or_take": round(1.96 * census["noise"])}
        for row in census["table"]
    ]
    results = {"name": study.name, "privacy": study.privacy.model_dump(), "released": released}
    out.mkdir(parents=True, exist_ok=True)
    write_whole(out / "results.json", json.dumps(results, indent=2))
    write_whole(out / "report.html", render("census.html", study=study, census=census, rows=rows))
    return rows
