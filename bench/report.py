"""Turns the figures that `speed --json` wrote into the table of docs/performance.md, and the README's chart."""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

Results = dict[str, dict[str, Any]]

LABEL, PANEL, GAP, ROW, TOP = 100, 270, 60, 26, 50


def table(results: Results) -> str:
    lines = [
        "| Job | gradloom, ms | Fastest peer, ms | Speed | Of peak | gradloom, MiB | Leanest peer, MiB | Memory |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for name, result in results.items():
        peers = dict(result["timings"])
        ours = peers.pop("gradloom")
        fastest = min(peers, key=lambda who: result["timings"][who]["seconds"])
        leanest = min(timing["peak_mib"] for timing in peers.values())
        lines.append(
            f"| {name} | {1e3 * ours['seconds']:.1f} | {1e3 * peers[fastest]['seconds']:.1f} ({fastest}) "
            f"| {result['speedup']:.2f}x | {result['of_peak']:.0%} | {ours['peak_mib']:.0f} | {leanest:.0f} "
            f"| {result['memory']:.2f}x |"
        )
    return "\n".join(lines)


def panel(title: str, values: list[float], left: int, colour: str) -> list[str]:
    """Bars, and a line at 1 for the peer."""
    scale = (PANEL - 45) / max(1, *values)
    bottom = TOP + ROW * len(values)
    parts = [f'<text x="{left}" y="24" font-weight="bold">{title}</text>']
    parts.append(f'<path d="M{left + scale:.0f} {TOP - 8}V{bottom}" stroke="#888" stroke-dasharray="3 3"/>')
    for row, value in enumerate(values):
        y = TOP + ROW * row
        parts.append(f'<rect x="{left}" y="{y}" width="{value * scale:.0f}" height="18" fill="{colour}"/>')
        parts.append(f'<text x="{left + value * scale + 5:.0f}" y="{y + 14}">{value:.2f}x</text>')
    return parts


def chart(results: Results) -> str:
    width, height = LABEL + 2 * PANEL + GAP, TOP + ROW * len(results) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        '     font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *(f'<text x="8" y="{TOP + ROW * row + 14}">{escape(name)}</text>' for row, name in enumerate(results)),
        *panel("Speed, over the fastest peer", [result["speedup"] for result in results.values()], LABEL, "#2a6fb0"),
        *panel(
            "Memory, of the leanest peer",
            [result["memory"] for result in results.values()],
            LABEL + PANEL + GAP,
            "#3a9160",
        ),
        "</svg>\n",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench report", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    results = json.loads(args.json.read_text())
    print(table(results))
    if args.chart:
        args.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
