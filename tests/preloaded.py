"""What the processes of `deployed` would otherwise each import for themselves."""

from importlib import import_module

from gnnmed.registry import import_all
from gnnmed_client import mechanism

for name in ("deployed", "gnnmed_client.runner", "torch._dynamo"):
    import_module(name)
for name in ("graphs", "models", "queries", "strategies", "tasks"):
    import_all(f"gnnmed.{name}")
mechanism.installed()
