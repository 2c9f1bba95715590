"""What runs at the coordinator: the rounds of a study and the Flower ServerApp."""

import gnnmed.link  # noqa: F401  Silences Flower's calls home before anything imports it.
