"""`gnnmed site check`"""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from gnnmed.errors import InputError
from gnnmed.storage.files import write_whole
from gnnmed.terminal.console import AsJson, facts, print_json, say
from gnnmed.terminal.stopping import stoppable
from gnnmed_client.arguments import OwnSite, Plugins

if TYPE_CHECKING:
    from gnnmed.records.checking import Checked
    from gnnmed.study import Study

app = typer.Typer()

_NOTES_SHOWN = 10


@app.command()
@stoppable()
def check(
    cohort: Annotated[Path, Argument(help="A cohort file, or a table to draft one from.")],
    study: Annotated[Path | None, Option(help="Build this study's graphs too.")] = None,
    data: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="The folder of the cohort's files.")
    ] = None,
    page: Annotated[
        Path | None, Option(dir_okay=False, help="Write a page that shows the graphs.")
    ] = None,
    draft: Annotated[
        Path | None, Option(dir_okay=False, help="Write a table's draft here instead of printing.")
    ] = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
    home: OwnSite = None,
) -> None:
    """Read a whole cohort and list every problem. Nothing is sent."""
    from gnnmed.plugins import only
    from gnnmed.records.checking import check_cohort
    from gnnmed.study import load_study
    from gnnmed_client.house_rules import house_rules

    is_table = cohort.suffix.lower() != ".toml"
    if draft and not is_table:
        raise InputError("--draft makes a cohort file from a table.", mend="Name the table.")
    if page and (is_table or page.suffix.lower() not in (".html", ".htm")):
        raise InputError("--page needs a cohort file, and a name that ends in .html.")
    rules = house_rules(home, plugins or ())
    with only(rules.plugins):
        terms = load_study(study, data=data) if study else None
    if is_table:
        return _draft(cohort, terms, data, draft)
    with tempfile.TemporaryDirectory(prefix="gnnmed-") as store:
        found = check_cohort(cohort, terms, Path(store), data, rules.withdrawn)
        _print(found, as_json)
        if not as_json:
            say(*rules.notes)
        if page:
            from gnnmed.report.check import check_page

            page.parent.mkdir(parents=True, exist_ok=True)
            write_whole(page, check_page(found))
    raise typer.Exit(2 if found.problems else 0)


def _draft(table: Path, study: "Study | None", data: Path | None, out: Path | None) -> None:
    from gnnmed.records.drafting import draft_cohort

    if out and out.exists():
        raise InputError("The file exists, and is left as it is.", file=out, mend="Name a new one.")
    text = draft_cohort(table, data or (out or table).parent, study)
    if out:
        write_whole(out, text)
    say(*[f"Wrote {out}."] if out else text.splitlines())


def _print(found: "Checked", as_json: bool) -> None:
    problems, notes = found.problems, found.notes
    counts = {"patients": found.patients, "records": len(found.records)}
    if as_json:
        lists = {
            name: [
                {"file": e.file and str(e.file), "place": e.place, "rule": e.rule, "mend": e.mend}
                for e in errors
            ]
            for name, errors in (("problems", problems), ("notes", notes))
        }
        return print_json(counts | {"left_out": found.built.left_out} | lists)
    say(*(f"Note: {note}" for note in notes[:_NOTES_SHOWN]))
    if len(notes) > _NOTES_SHOWN:
        say(f"… and {len(notes) - _NOTES_SHOWN} more notes, which --json and --page list.")
    say(*(f"Problem: {problem}" for problem in problems))
    left_out = [f"{rows} {reason}" for reason, rows in found.built.left_out.items()]
    facts(counts | {"left_out": left_out, "problems": len(problems)})
    if found.study is None:
        say("Add --study STUDY to check the labels, the ranges and what the files hold.")
    return None
