"""Counts the instructions of the main rows, and compares them with the kept figures."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

RISE_MAX = 0.05
PATIENCE_SECONDS = 30 * 60


def measure(thaw: str, rows: list[str]) -> dict[str, float]:
    """Each row's least count, as the lab's own work only adds to it. A failed row is missing."""
    command = [thaw, "bench", "--clock", "instructions", "--json", *rows]
    try:
        run = subprocess.run(command, stdout=subprocess.PIPE, timeout=PATIENCE_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        sys.exit("the run did not end in time; docs/lab.md says how a guest can get stuck")
    if not run.stdout:
        sys.exit(run.returncode or 1)
    results = json.loads(run.stdout)
    for absent in results["absent"]:
        print(f"{absent['name']}: {absent['reason']}", file=sys.stderr)
    found = (row for row in results["rows"] if row["name"] in rows)
    return {row["name"]: round(min(row["samples"]), 2) for row in found}


def compare(kept: dict[str, float], found: dict[str, float]) -> bool:
    print(f"{'millions of instructions':26}{'kept':>10}{'now':>10}{'change':>9}")
    for name, figure in found.items():
        rise = figure / kept[name] - 1
        mark = "  FAILED" if rise >= RISE_MAX else ""
        print(f"{name:26}{kept[name]:10.2f}{figure:10.2f}{rise:+9.1%}{mark}")
    return all(name in found and found[name] / kept[name] - 1 < RISE_MAX for name in kept)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("thaw", help="the program")
    parser.add_argument("figures", type=Path, help="a JSON object with a figure for each row")
    parser.add_argument("--record", action="store_true", help="replace the figures")
    options = parser.parse_args()
    kept = json.loads(options.figures.read_bytes())
    found = measure(options.thaw, list(kept))
    is_good = compare(kept, found)
    if options.record and found.keys() == kept.keys():
        options.figures.write_text(json.dumps(found, indent=4) + "\n")
        return 0
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main())
