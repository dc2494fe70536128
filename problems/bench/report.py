"""Formats measurements as progress lines and as a Markdown table."""

from collections import defaultdict
from statistics import geometric_mean, median, mode

from problems.bench.harness import ACCURACY

COLUMNS = ("Work", "hdcvx", "Fastest peer", "Threads", "Median ratio", "Worst ratio", "Goal", "Gap")
GROUP_GOAL_RATIO = 30


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.3g} s"


def format_ratio(ratio, goal=None):
    text = f"{ratio:.1f}×" if ratio < 20 else f"{ratio:,.0f}×"
    return f"**{text}**" if goal and ratio < goal else text


def format_line(cells):
    return f"| {' | '.join(cells)} |"


def format_progress(measurement):
    prefix = f"{measurement.name}, seed {measurement.seed} ({measurement.description})"
    if measurement.error:
        return f"{prefix}: {measurement.error}"
    peers = [
        f"{peer.name} {peer.failure or f'{format_duration(peer.seconds)} at {peer.tolerance}'}"
        for peer in measurement.peers
    ]
    return "; ".join([f"{prefix}: hdcvx {format_duration(measurement.seconds)}", *peers])


def get_ratios(measurements):
    return [m.fastest_peer.seconds / m.seconds for m in measurements if m.fastest_peer]


def format_row(benchmark, measurements):
    """Return the row of a benchmark with at least one successful measurement."""
    cells = dict.fromkeys(COLUMNS, "-")
    seconds = median(m.seconds for m in measurements)
    cells["Work"] = benchmark.name
    cells["hdcvx"] = format_duration(seconds)
    cells["Threads"] = str(measurements[0].thread_count)
    if benchmark.goal_ratio:
        cells["Goal"] = f"{benchmark.goal_ratio:g}×"
    if benchmark.goal_seconds:
        cells["Goal"] = format_duration(benchmark.goal_seconds)
        if seconds > benchmark.goal_seconds:
            cells["hdcvx"] = f"**{cells['hdcvx']}**"
    if ratios := get_ratios(measurements):
        fastest = [m.fastest_peer for m in measurements if m.fastest_peer]
        name, thread_count = mode((peer.name, peer.thread_count) for peer in fastest)
        cells["Fastest peer"] = f"{name} {format_duration(median(p.seconds for p in fastest))}"
        cells["Threads"] += f" : {thread_count}"
        cells["Median ratio"] = format_ratio(median(ratios), benchmark.goal_ratio)
        cells["Worst ratio"] = format_ratio(min(ratios))
    if not all(m.certified for m in measurements):
        cells["Gap"] = "uncertified"
    elif gaps := [m.relative_gap for m in measurements if m.relative_gap is not None]:
        cells["Gap"] = f"{max(gaps):.0e}"
    return format_line(cells.values())


def list_notes(measurement):
    """Yield what the table omits: errors, seeds with no ratio, and better objectives."""
    prefix = f"- {measurement.name}, seed {measurement.seed}:"
    if measurement.error:
        yield f"{prefix} {measurement.error}"
    for peer in measurement.peers:
        if peer.failure and measurement.fastest_peer is None:
            yield f"{prefix} no ratio; {peer.name}: {peer.failure}"
        elif not peer.failure and peer.suboptimality < -ACCURACY:
            yield f"{prefix} {peer.name}'s objective is lower by {-peer.suboptimality:.0e}"


def format_report(rows):
    """Return the table of `rows`, pairs of a benchmark and its measurements, with its notes."""
    lines = [format_line(COLUMNS), "|---" * len(COLUMNS) + "|"]
    notes = []
    group_ratios = defaultdict(list)
    for benchmark, measurements in rows:
        notes += [note for measurement in measurements for note in list_notes(measurement)]
        if successful := [m for m in measurements if m.error is None]:
            lines.append(format_row(benchmark, successful))
        if benchmark.group and (ratios := get_ratios(successful)):
            group_ratios[benchmark.group].append(ratios)
    for group, ratios in group_ratios.items():
        cells = dict.fromkeys(COLUMNS, "-") | {
            "Work": f"Geometric mean of {len(ratios)} {group}",
            "Median ratio": format_ratio(geometric_mean(map(median, ratios)), GROUP_GOAL_RATIO),
            "Worst ratio": format_ratio(geometric_mean(map(min, ratios))),
            "Goal": f"{GROUP_GOAL_RATIO}×",
        }
        lines.append(format_line(cells.values()))
    return "\n".join([*lines, "", *notes]).rstrip()
