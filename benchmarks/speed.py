"""gnnmed beside the best that the stock libraries give, on the same model, data and threads.

    python benchmarks/speed.py [dense] [sparse] [study] [masks]

Each part first checks that both sides compute the same thing. `study` needs ABIDE in GNNMED_DATA,
the extra `cluster`, and `unshare`, which keeps Ray and Flower off the network.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

PARTS = {
    "dense": "dense_step",
    "sparse": "sparse_step",
    "study": "whole_study",
    "masks": "masked_sum",
}


def duration(ms):
    return f"{ms / 1000:.2f} s" if ms >= 1000 else f"{ms:.1f} ms"


def cells(row):
    ours, stock = row["ours_ms"], row["stock_ms"]
    found = {
        "Work": row["work"],
        "Input": row["input"],
        "gnnmed": duration(ours),
        "Stock": f"{duration(stock)} ({row['stock_name']})",
        "Faster by": f"{stock / ours:.1f}×",
    }
    if plain := row.get("plain_ms"):
        found["Of the plain step"] = f"{ours / plain:.2f}×"
    if gib := row.get("gib"):
        found["Memory"] = f"{gib[0]:.2f} GiB against {gib[1]:.2f}"
    return found


def show(part):
    for at, row in enumerate(map(cells, import_module(PARTS[part]).rows())):
        if not at:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    for part in parts:  # A new process each, so that none inherits another's heap or caches.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(show, part).result()


if __name__ == "__main__":
    main()
