"""Everything between gnnmed and Flower."""

import os

# Flower reads these when it is imported, and by default it reports to its makers.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
# So does gRPC, which Flower imports. gnnmed says what went wrong in its own words, and scanners of
# open ports would fill the log.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
