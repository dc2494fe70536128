"""Time hdcvx and its peers, and print a Markdown table."""

import argparse
import importlib
import json
import sys
from pathlib import Path

from problems.bench import FAMILIES
from problems.bench.harness import Measurement, PeerTiming, measure_benchmark
from problems.bench.report import format_progress, format_report


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m problems bench", description=__doc__)
    parser.add_argument("families", nargs="*", choices=FAMILIES, help="default: all")
    parser.add_argument("--only", default="", help="run the rows whose name contains this text")
    parser.add_argument("--seeds", type=int, default=5, help="the number of seeds (default: 5)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--output", type=Path, help="a JSON-lines file to append to or resume")
    parser.add_argument("--no-peers", action="store_true", help="time hdcvx only")
    parser.add_argument("--report", action="store_true", help="print the table from --output only")
    arguments = parser.parse_args(argv)
    if arguments.seeds < 1 or arguments.seed < 0:
        parser.error("--seeds must be at least 1 and --seed at least 0")
    if arguments.report and not (arguments.output and arguments.output.exists()):
        parser.error("--report needs an existing --output file")
    return arguments


def load_measurements(path):
    if path is None or not path.exists():
        return []
    records = map(json.loads, path.read_text().splitlines())
    return [
        Measurement(**record | {"peers": [PeerTiming(**peer) for peer in record["peers"]]})
        for record in records
    ]


def append_measurement(path, measurement):
    record = measurement._asdict() | {"peers": [peer._asdict() for peer in measurement.peers]}
    with path.open("a") as file:
        print(json.dumps(record), file=file)


def collect_measurements(benchmark, stored, arguments):
    """Return one measurement for each seed, running the seeds that `stored` lacks."""
    with_peers = not arguments.no_peers
    by_seed = {
        measurement.seed: measurement
        for measurement in stored
        if measurement.name == benchmark.name
        and measurement.with_peers == with_peers
        and measurement.error is None
    }
    measurements = []
    for seed in range(arguments.seed, arguments.seed + arguments.seeds)[: benchmark.max_seeds]:
        if seed in by_seed:
            measurements.append(by_seed[seed])
        elif not arguments.report:
            measurement = measure_benchmark(benchmark, seed, measurements, with_peers)
            print(format_progress(measurement), file=sys.stderr, flush=True)
            if arguments.output:
                append_measurement(arguments.output, measurement)
            measurements.append(measurement)
    return measurements


def main(argv=None):
    arguments = parse_arguments(argv)
    stored = load_measurements(arguments.output)
    rows = [
        (benchmark, collect_measurements(benchmark, stored, arguments))
        for family in arguments.families or FAMILIES
        for benchmark in importlib.import_module(f"problems.bench.{family}").BENCHMARKS
        if arguments.only in benchmark.name
    ]
    print(format_report(rows))


if __name__ == "__main__":
    main()
