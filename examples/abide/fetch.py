"""Download ABIDE I, as the Preprocessed Connectomes Project publishes it, for this example.

    python examples/abide/fetch.py data/abide

It needs the `fmri` extra. The data are under CC BY-NC-SA (Di Martino et al. 2014; Craddock et al.
2012, 2013).
"""

import argparse
import shutil
from pathlib import Path
from urllib.request import urlretrieve

from gnnmed.errors import InputError
from gnnmed.extras import require

SOURCE = "https://s3.amazonaws.com/fcp-indi/data/Projects/ABIDE_Initiative"
TABLE = "Phenotypic_V1_0b_preprocessed1.csv"


def fetch(folder, source=SOURCE):
    require("nilearn.datasets", "fmri").fetch_abide_pcp(
        folder,
        band_pass_filtering=True,
        derivatives="rois_cc200",
        quality_checked=False,
        url=source,
    )
    shutil.copy(folder / "ABIDE_pcp" / TABLE, folder)
    shutil.copytree(
        folder / "ABIDE_pcp/cpac/filt_noglobal", folder / "rois_cc200", dirs_exist_ok=True
    )
    (folder / "atlas").mkdir(exist_ok=True)
    urlretrieve(f"{source}/Resources/cc200_roi_atlas.nii.gz", folder / "atlas/CC200.nii.gz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="where to put the data")
    try:
        fetch(parser.parse_args().folder)
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    except OSError as error:
        parser.exit(2, f"Error: {error}. Check the network and the folder, and run this again.\n")
