"""What runs at a site: the door, the ledger and the Flower ClientApp."""

import gnnmed.link  # noqa: F401  Silences Flower's calls home before anything imports it.
