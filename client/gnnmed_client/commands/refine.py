"""`gnnmed site refine`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def refine(
    image: Annotated[Path, Argument(exists=True, help="A volume, a DICOM folder or a picture.")],
    segmentation: Annotated[
        Path,
        Argument(exists=True, dir_okay=False, help="Any model's label map, or its probabilities."),
    ],
    out: Annotated[
        Path, Option(file_okay=False, help="The folder for the new label map and its uncertainty.")
    ],
) -> None:
    """Relabel the uncertain voxels of one segmentation from its confident ones."""
    from gnnmed_client.refining import refine_file

    changed, written = refine_file(image, segmentation, out)
    typer.echo(f"Relabelled {changed:,} voxels. Wrote {' and '.join(map(str, written))}.")
