"""jaxsmo against LIBSVM (scikit-learn) and, if it is installed, scikit-learn-intelex.

    python -m experiments.benchmark [FOLDER]

FOLDER holds the public data sets that docs/benchmarks.md lists. Without it, the data is generated.
"""

import argparse
import json
import os
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from experiments.cases import GENERATED, PUBLIC
from experiments.measure import in_new_process, measure

CACHE_SIZES = 200, 4000


def run_case(name: str, folder: Path | None, repeats: int, earlier: dict[str, Any]) -> dict[str, Any]:
    def run(tool: str, setting: Any) -> dict[str, Any]:
        return in_new_process(measure, tool, setting, name, folder, repeats)

    def best(tool: str) -> dict[str, Any]:
        return min((run(tool, size) for size in CACHE_SIZES), key=lambda result: result["warm"])

    results = {"libsvm": earlier.get("libsvm") or best("libsvm")}
    if find_spec("sklearnex"):
        results["intelex"] = best("intelex")
    return results | {selection: run("jaxsmo", selection) for selection in ("second_order", "max_delta")}


def row(results: dict[str, Any]) -> dict[str, float]:
    ours, default, libsvm = results["second_order"], results["max_delta"], results["libsvm"]
    peers = [results[tool] for tool in ("libsvm", "intelex") if tool in results]
    fastest = min(peers, key=lambda peer: peer["warm"])
    return {
        "LIBSVM, s": libsvm["warm"],
        "intelex, s": results.get("intelex", {"warm": np.nan})["warm"],
        "second order, s": ours["warm"],
        "max delta, s": default["warm"],
        "speed-up": fastest["warm"] / ours["warm"],
        "max delta ÷ second order": default["warm"] / ours["warm"],
        "cold, s": ours["cold"],
        "peak MB": ours["peak_mb"],
        "peer's peak MB": fastest["peak_mb"],
        "predict speed-up": min(peer["predict"] for peer in peers) / ours["predict"],
        "objective error": max(abs(r["objective"] / libsvm["objective"] - 1) for r in (ours, default)),
        "same labels, %": min(100 * np.mean(np.equal(r["labels"], libsvm["labels"])) for r in (ours, default)),
    }


def cell(column: str, value: float) -> str:
    return format(value, ".0f" if "MB" in column else ".2f" if "%" in column else ".3g")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--cases", nargs="+", help="only these")
    parser.add_argument("--repeats", type=int, default=4, help="warm fits, of which the best counts")
    parser.add_argument("--out", type=Path, default=Path("results"), help="where each case's figures are kept")
    parser.add_argument("--reuse-libsvm", action="store_true", help="take LIBSVM's slow runs from --out")
    options = parser.parse_args()
    known = PUBLIC if options.folder else GENERATED
    if unknown := set(options.cases or ()) - set(known):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(known)}")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # or a cold fit might not be
    options.out.mkdir(parents=True, exist_ok=True)

    rows: list[dict[str, float]] = []
    for name in options.cases or known:
        path = options.out / f"{name}.json"
        earlier = json.loads(path.read_text()) if options.reuse_libsvm and path.exists() else {}
        results = run_case(name, options.folder, options.repeats, earlier)
        path.write_text(json.dumps(results))
        rows.append(row(results))
        if len(rows) == 1:
            print("| case |", " | ".join(rows[0]), "|\n" + "| --- " * (len(rows[0]) + 1) + "|")
        print(f"| {name} |", " | ".join(cell(*item) for item in rows[-1].items()), "|", flush=True)
    for column in ("speed-up", "max delta ÷ second order", "predict speed-up"):
        print(f"geometric mean of {column}: {geometric_mean(r[column] for r in rows):.2f}")


if __name__ == "__main__":
    main()
