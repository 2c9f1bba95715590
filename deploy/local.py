"""Stand up a coordinator and its sites as local processes, and take one study through them.

    python deploy/local.py --out federation
    python deploy/local.py --out abide-federation --sites 4 --data data/abide \
        --study examples/abide/study.toml --cohort examples/abide/cohort.toml

With no study it makes a synthetic one. It prints each command as it runs it.
"""

import argparse
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from gnnmed.errors import InputError, StudyError
from gnnmed_sim.processes import COORDINATOR, LocalFederation, deal, places_in
from gnnmed_sim.synthetic import Synthesis, synthesise


class Narrated(LocalFederation):
    def arguments(self, party: str, *arguments: Any) -> list[str]:
        words = super().arguments(party, *arguments)
        print(f"gnnmed {shlex.join(words)}", flush=True)
        return words


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--study", type=Path)
    parser.add_argument("--cohort", type=Path, help="with a site column")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--keep", action="store_true", help="run on after the study")
    options = parser.parse_args()
    if (options.study is None) != (options.cohort is None):
        parser.error("--study and --cohort go together")
    if not 2 <= options.sites <= 100:
        parser.error("--sites is from 2 to 100")
    if options.out.exists() and any(options.out.iterdir()):
        raise InputError("The folder is not empty.", file=options.out, mend="Name a new one.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if options.study is None:
        synthesise(Synthesis(sites=options.sites), options.out / "data")
        options.study, options.cohort = (
            options.out / f"data/{n}.toml" for n in ("study", "cohort")
        )
    data = ["--data", options.data] if options.data else []
    places = deal(places_in(options.study, options.cohort, options.data), options.sites)

    with Narrated(options.out, places) as federation:
        federation.found()
        federation.share_out(options.cohort, places, *data)
        federation.start(*federation.sites)
        digest = federation.submit(options.study, *data)
        federation.approve(digest)
        print(federation.do(COORDINATOR, "status", digest, "--wait"))
        print(federation.do(COORDINATOR, "report", digest, "--out", options.out / "report"))
        if options.keep:
            print("The federation is running. Stop it with Ctrl-C.", flush=True)
            signal.pause()


if __name__ == "__main__":
    try:
        main()
    except (InputError, StudyError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, StudyError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)
