"""Run the benchmarks and print a Markdown table. R's packages are found through $RSCRIPT."""

import argparse
import importlib
import os
import pkgutil
import warnings
from pathlib import Path

# These slow the peers' BLAS, and must go before NumPy loads.
for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(variable, None)


def main():
    from benchmarks.harness import BENCHMARKS, MissingPeer

    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"unknown benchmarks {sorted(unknown)}; choose from {', '.join(BENCHMARKS)}")

    warnings.simplefilter("ignore")
    print("| Work | bayesmix | Peer | Ratio | Target | Notes |\n|---|---|---|---|---|---|")
    for name in names:
        try:
            for line in BENCHMARKS[name]():
                print(f"| {' | '.join(line)} |", flush=True)
        except MissingPeer as missing:
            print(f"| {name} | | | | | not run: {missing} |")


main()
