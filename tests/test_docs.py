import re
from importlib.metadata import entry_points

import pytest
import typer

from gnnmed.study import Study
from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_page_on_studies_names_every_table():
    text = prose(ROOT / "docs/study.md")
    assert [key for key in Study.known_keys() if not re.search(rf"`\[?{key}\b", text)] == []


def commands():
    """The options of each command, by its words."""
    found = {}
    for entry in entry_points(group="gnnmed.commands"):
        top = typer.main.get_command(entry.load())
        for name, command in getattr(top, "commands", {"": top}).items():
            found[f"{top.name} {name}".strip()] = {
                flag for each in command.params for flag in each.opts if flag.startswith("--")
            } - {"--install-completion", "--show-completion"}
    return found


def test_the_manual_and_the_help_have_the_same_options():
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
    known = commands()
    assert set().union(*known.values()) <= set(re.findall(r"--[a-z-]+", text))
    used = re.findall(r"gnnmed ((?:sim|site|server) [a-z-]+)([^`#\n]*)", text)
    assert len(used) > 50
    for command, rest in used:
        assert set(re.findall(r"--[a-z-]+", rest)) <= known[command], command + rest
