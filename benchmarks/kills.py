"""Kill the coordinator, a study's process or a site at random moments of one study.

    python benchmarks/kills.py [--kills 50] [--seed 0]

After each kill of a site, and at the end, every reply that passed a door must be in its ledger, and
no mask or noise may have served two payloads. A fault stops the script.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from crashes import kill_at_random

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(kill_at_random(Path(folder), options.kills, options.seed), indent=2))
