"""One masked sum of 20 sites × 100,000 values: gnnmed beside Flower's SecAgg+.

Both run in this process, on one thread and with no network, and both include their key agreement.
`speed.py` prints that comparison. To see how a site's cost grows with the roster:

    python benchmarks/masked_sum.py
"""

import copy
import logging
import time

import gnnmed.link  # noqa: F401  Silences Flower's calls home before it is imported.

# isort: split
import numpy as np
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from gnnmed.link.flower import new_context
from gnnmed.privacy import ring
from gnnmed.privacy.masks import Masker, partners
from gnnmed_sim.grid import LocalGrid

SITES, SIZE = 20, 100_000
VALUES = np.random.default_rng(0).uniform(-1, 1, (SITES, SIZE)).astype(np.float32)


def ours(values):
    start = time.perf_counter()
    maskers = {f"site{n}": Masker(X25519PrivateKey.generate()) for n in range(len(values))}
    total = np.zeros(values.shape[1] + 1, "<u8")
    for (site, masker), own in zip(maskers.items(), values, strict=True):
        words = ring.encode(torch.from_numpy(own), clip=1, sites=len(values))
        peers = {name: maskers[name].public_key for name in partners(site, list(maskers), 1)}
        masker.apply(words, peers=peers, binding=b"round")
        total += words
    return ring.decode(total, clip=1).numpy(), time.perf_counter() - start


class Site(NumPyClient):
    def __init__(self, node):
        self.node = node

    def fit(self, parameters, config):
        return [VALUES[self.node - 100]], 1, {}


class RememberingGrid(LocalGrid):
    """SecAgg+ keeps its keys in each node's context between its four round trips."""

    def __init__(self, app, nodes):
        super().__init__(app, nodes)
        self.app, self.contexts = app, {node: new_context(node) for node in nodes}

    def deliver(self, message):
        return self.app(copy.deepcopy(message), self.contexts[message.metadata.dst_node_id])


def secagg(shares):
    app = ClientApp(lambda context: Site(context.node_id).to_client(), mods=[secaggplus_mod])
    grid = RememberingGrid(app, list(range(100, 100 + SITES)))
    start = ndarrays_to_parameters([np.zeros(1, np.float32)])
    strategy = FedAvg(fraction_evaluate=0, min_available_clients=SITES, initial_parameters=start)
    context = LegacyContext(new_context(), ServerConfig(num_rounds=1), strategy)
    workflow, seconds = SecAggPlusWorkflow(shares, shares // 2 + 1, max_weight=1), []

    def timed(grid, context):
        start = time.perf_counter()
        workflow(grid, context)
        seconds.append(time.perf_counter() - start)

    DefaultWorkflow(fit_workflow=timed)(grid, context)
    (mean,) = context.state.array_records["parameters"].to_numpy_ndarrays()
    return mean * SITES, seconds[0]


def best(run):
    results = [run() for _ in range(3)]
    np.testing.assert_allclose(results[0][0], VALUES.sum(0), atol=1e-3)
    return min(seconds for _, seconds in results)


def rows():
    """The best of three. SecAgg+ is timed with as many masks as gnnmed, and with fewer."""
    torch.set_num_threads(1)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    own = best(lambda: ours(VALUES))
    for shares in (SITES, 5):
        yield {
            "work": "Masked sum",
            "input": f"{SITES} × {SIZE:,}",
            "ours_ms": 1000 * own,
            "stock_ms": 1000 * best(lambda shares=shares: secagg(shares)),
            "stock_name": f"{shares - 1} masks a site",
        }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for sites in (10, 33, 100, 1000):
        _, seconds = ours(np.zeros((sites, SIZE), np.float32))
        print(f"{sites:4} sites: {1000 * seconds / sites:.1f} ms at each")
