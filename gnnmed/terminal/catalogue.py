"""`gnnmed models`. It reads the models' source, since importing them would take seconds."""

import ast
from pathlib import Path
from typing import NamedTuple

import typer

from gnnmed import plugins

app = typer.Typer()


class Entry(NamedTuple):
    kind: str
    accepts: tuple[str, ...]
    summary: str


def catalogue() -> list[Entry]:
    classes = {
        node.name: node
        for path in sorted((Path(__file__).parents[1] / "models").glob("*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    }

    def values(node: ast.ClassDef, name: str) -> list[ast.expr]:
        """What a class assigns to `name`, and then what its bases do."""
        own = [
            line.value
            for line in node.body
            if isinstance(line, ast.Assign | ast.AnnAssign) and line.value
            if ast.unparse(line).partition(" ")[0].rstrip(":") == name
        ]
        bases = [classes[base] for base in map(ast.unparse, node.bases) if base in classes]
        return own + [value for base in bases for value in values(base, name)]

    return sorted(
        Entry(
            ast.literal_eval(values(node, "kind")[0]),
            ast.literal_eval(values(node, "accepts")[0]),
            (ast.get_docstring(node) or "").partition("\n")[0],
        )
        for node in classes.values()
        if "architectures.register" in map(ast.unparse, node.decorator_list)
    )


@app.command()
def models() -> None:
    """List the models, with the graphs that each accepts."""
    from rich.console import Console
    from rich.table import Table

    table = Table("model.kind", "Graphs", "Model", box=None, pad_edge=False)
    for entry in catalogue():
        table.add_row(entry.kind, ", ".join(entry.accepts), entry.summary)
    for name, point in sorted(plugins.installed("gnnmed.models").items()):
        table.add_row(name, "", f"A plug-in: {point.value}")
    Console(markup=False, emoji=False).print(table)
    typer.echo(_KEY)


_KEY = """
static: one graph of a fixed size, such as a connectome.  temporal: such a graph over time.
views: several static graphs of a patient.  sparse: graphs whose size varies, such as meshes."""
