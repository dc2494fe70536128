"""`python -m problems [name]` runs a worked problem; `python -m problems bench` runs benchmarks."""

import argparse
import importlib
import os
import sys

from problems import list_modules


def main():
    if sys.argv[1:2] == ["bench"]:
        importlib.import_module("problems.bench.__main__").main(sys.argv[2:])
        return
    os.environ.setdefault("MPLBACKEND", "Agg")
    problems = list_modules("problems")
    parser = argparse.ArgumentParser(prog="python -m problems", description=__doc__)
    parser.add_argument("name", nargs="?", choices=[*problems, "all"], metavar="name")
    arguments = parser.parse_args()

    if arguments.name is None:
        print("Run one with `python -m problems NAME`, or every one with `all`.\n")
        for name in problems:
            summary = importlib.import_module(f"problems.{name}").__doc__.splitlines()[0]
            print(f"{name:28}{summary}")
    else:
        for name in problems if arguments.name == "all" else [arguments.name]:
            module = importlib.import_module(f"problems.{name}")
            print(f"\n{module.__doc__.strip()}\n")
            module.main()


if __name__ == "__main__":
    main()
