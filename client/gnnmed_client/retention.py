"""How long a site keeps a study's graphs."""

import time

from gnnmed_client.site import Site


def retire(site: Site) -> None:
    """End the approvals that have run out, and delete the graphs that nothing may read again.

    Those of a finished study stay for `site report`, as long as its approval would have lasted.
    """
    studies, offers = site.ledger.studies(), site.offers
    for digest, study in studies.items():
        if study["state"] not in ("open", "ended"):
            continue
        expired = study["expires"] <= time.time()
        if expired and study["state"] == "open":
            site.ledger.end(digest, "the approval expired")
        finished = digest in offers and offers[digest].state == "finished"
        if expired or (study["state"] == "ended" and not finished):
            site.purge(f"studies/{digest}/records")
