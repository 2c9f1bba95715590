"""All that gnnmed takes from PyG, imported quickly.

Importing PyG makes a great many objects that last as long as the process. Python's collector
would search them again and again as they pile up, and once more at exit, so it is paused for the
import and then told to leave alone all that exists by then.
"""

import gc

__all__ = [
    "Batch",
    "Data",
    "Explainer",
    "GNNExplainer",
    "Linear",
    "MessagePassing",
    "dense_to_sparse",
    "scatter",
]

_collecting = gc.isenabled()
gc.disable()
try:
    from torch_geometric.data import Batch, Data
    from torch_geometric.explain import Explainer, GNNExplainer
    from torch_geometric.nn import Linear, MessagePassing
    from torch_geometric.utils import dense_to_sparse, scatter
finally:
    gc.freeze()
    if _collecting:
        gc.enable()
