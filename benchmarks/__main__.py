"""Prints each comparison as a Markdown table. Run it with nothing else on the machine."""

import argparse

from benchmarks import speed

COMPARISONS = {"boosting": speed.boosting, "forest": speed.forest}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        comparison = COMPARISONS[name]
        print(f"### {comparison.__doc__}\n", flush=True)
        print(comparison(arguments.threads, arguments.repeats), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
