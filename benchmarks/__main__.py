"""Run the benchmarks and print a table, worst ratio to a peer first. $RSCRIPT says where R is."""

import argparse
import importlib
import math
import os
import pkgutil
import sys
import warnings
from pathlib import Path

# These slow the peers' BLAS, and must go before NumPy loads.
for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(variable, None)


def main():
    from benchmarks.harness import BENCHMARKS, Line, MissingPeer

    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"unknown benchmarks {sorted(unknown)}; choose from {', '.join(BENCHMARKS)}")

    warnings.simplefilter("ignore")
    lines = []
    for name in names:
        try:
            for line in BENCHMARKS[name]():
                lines.append(line)
                print(f"{name}: | {' | '.join(line)} |", file=sys.stderr)
        except MissingPeer as missing:
            lines.append(Line(name, "", notes=f"not run: {missing}"))
    print("| Work | bayesmix | Peer | Ratio | Target | Notes |\n|---|---|---|---|---|---|")
    for line in sorted(
        lines, key=lambda line: float(line.ratio[:-1]) if line.ratio.endswith("×") else math.inf
    ):
        print(f"| {' | '.join(line)} |")


main()
