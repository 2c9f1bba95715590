"""A site: the same door, ledger and approvals as on gnnmed's own link."""

from functools import cache
from glob import glob
from pathlib import Path

from flwr.app import Context

from gnnmed_client.app import client_app
from gnnmed_client.door import Door
from gnnmed_client.site import Site


@cache
def _opened(folder: str) -> tuple[Site, Door]:
    site = Site(Path(folder))
    return site, site.door()


def _find_door(context: Context) -> Door:
    """A SuperNode names its site's folder. A simulated node takes one of those of the run."""
    node = context.node_config
    if "site" in node:
        folder = str(node["site"])
    else:
        folder = sorted(glob(str(context.run_config["sites"])))[int(node["partition-id"])]  # noqa: PTH207
    site, door = _opened(folder)
    site.witness.check()
    return door


app = client_app(_find_door)
