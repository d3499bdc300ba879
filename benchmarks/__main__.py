"""Print every row beside the official binding, as a Markdown table."""

import argparse

from benchmarks import calls, compat, decoding, features, processes, rewrites, serving, tabular

MODULES = serving, calls, tabular, decoding, features, compat, processes, rewrites
GROUPS = {group.__name__: group for module in MODULES for group in module.GROUPS}


def amount(value, unit):
    if unit == "B":
        return f"{value / 1e6:.0f} MB"
    scale, unit = (1, "s") if value >= 0.9995 else (1e3, "ms") if value >= 9.995e-4 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--chart", metavar="FILE.svg", help="draw the headline ratios too")
    arguments = parser.parse_args()
    print("| Work | managed_ort | Official | Ratio |\n|---|--:|--:|--:|")
    rows = []
    for name in arguments.only:
        for row in GROUPS[name]():
            rows.append(row)
            sides = f"{amount(row.ours, row.unit)} | {amount(row.theirs, row.unit)}"
            print(f"| {row.name} | {sides} | {row.ratio:.2f}x |", flush=True)
    if arguments.chart:
        from benchmarks.chart import draw

        draw(rows, arguments.chart)


main()
