"""`python -m benchmarks [AREA]...` prints one table of ratios. Run it on an idle machine."""

import sys
from importlib import import_module

from benchmarks import Result

AREAS = (
    "bpe",
    "midi",
    "conversations",
    "change",
    "loading",
    "leaks",
    "streaming",
    "explorer",
    "scale",
    "records",
    "fixed_costs",
    "building",
    "cluster",
    "millions",
)


def row(result: Result) -> str:
    target = ""
    if result.target is not None:
        target = f"{result.target:.3g}" + ("" if result.ratio >= result.target else " (missed)")
    figures = [f"{figure:,.4g} {result.unit}" for figure in (result.ours, result.theirs)]
    cells = [result.name, figures[0], result.peer, figures[1], f"{result.ratio:.3g}", target]
    return f"| {' | '.join([*cells, result.remark])} |"


def main() -> None:
    areas = sys.argv[1:] or AREAS
    if wrong := set(areas) - set(AREAS):
        sys.exit(f"Unknown area {wrong.pop()!r}. The areas are: {', '.join(AREAS)}.")
    print("| Measure | Ours | Peer | Theirs | Ratio | Target | Remark |")
    print("|---|--:|---|--:|--:|--:|---|", flush=True)
    for area in areas:
        for result in import_module(f"benchmarks.{area}").run():
            print(row(result), flush=True)


if __name__ == "__main__":
    main()
