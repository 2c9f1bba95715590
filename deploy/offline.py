"""Gather all that a machine without internet needs to install gnnmed.

    python deploy/offline.py bundle --extras fmri

Run it with internet, on the same operating system, processor and Python as the target. It writes:

    wheels/           gnnmed and every dependency
    requirements.txt  their versions and SHA-256 digests, which pip checks
    licences.csv      each one's licence and home page
"""

import argparse
import csv
import hashlib
import subprocess
import sys
import zipfile
from email import message_from_bytes
from email.message import Message
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def metadata(wheel: Path) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (n for n in archive.namelist() if n.partition("/")[2] == "METADATA")
        return message_from_bytes(archive.read(name))


def licence(about: Message) -> str:
    classified = [
        str(line).rpartition(" :: ")[2]
        for line in about.get_all("Classifier", [])
        if str(line).startswith("License")
    ]
    stated = str(about.get("License", "")).strip().partition("\n")[0]
    return about["License-Expression"] or "; ".join(classified) or stated or "see the wheel"


def home_page(about: Message) -> str:
    return about["Home-page"] or str(about.get("Project-URL", "")).rpartition(" ")[2]


def describe(bundle: Path) -> None:
    pins, rows = [], [("package", "version", "licence", "home page")]
    for wheel in sorted((bundle / "wheels").glob("*.whl"), key=lambda w: w.name.lower()):
        about = metadata(wheel)
        with wheel.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        pins.append(f"{about['Name']}=={about['Version']} --hash=sha256:{digest}\n")
        rows.append((about["Name"], about["Version"], licence(about), home_page(about)))
    (bundle / "requirements.txt").write_text("".join(pins))
    with (bundle / "licences.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bundle", type=Path, help="a new folder")
    parser.add_argument("--extras", default="", help="such as fmri,signals,imaging")
    options = parser.parse_args()
    if options.bundle.exists():
        parser.error(f"{options.bundle} exists already")
    wanted = f"{ROOT}[{options.extras}]" if options.extras else str(ROOT)
    pip = [sys.executable, "-m", "pip", "wheel", "--constraint", str(ROOT / "constraints.txt")]
    if status := subprocess.call([*pip, "--wheel-dir", str(options.bundle / "wheels"), wanted]):
        sys.exit(status)
    describe(options.bundle)
    print(f"Copy {options.bundle} to the target, and run there, inside it:")
    print("  python3 -m venv /opt/gnnmed")
    print("  /opt/gnnmed/bin/pip install --no-index --find-links wheels -r requirements.txt")


if __name__ == "__main__":
    main()
