"""The chart of the headline ratios."""

import matplotlib.pyplot as plt

LONGEST = 10  # a longer bar is cut, and keeps its label
SHOWN = (
    "Batcher on one core, an MLP of 1M parameters, 64 callers: a request",
    "Batcher on one core, MiniLM, 32 callers, 5 to 16 tokens: a request",
    "Batcher on one core, Silero VAD, 64 streams: a request",
    "Batcher.map against padded batches of 32, MiniLM on paragraphs",
    "linear classifier, 1,000 rows as a table",
    "linear classifier, one row as a dict",
    "pipeline with text columns, DataFrame of 1,000",
    "pipeline with text columns, DataFrame of 1",
    "SmolLM2 token, 600 of context, its cache in place",
    "run, MiniLM, 128 tokens",
    "open to first result, warm cache, MiniLM",
    "private memory, warm cache, MiniLM",
    "CPU time at 30 runs a second, MiniLM",
    "run, MLP",
    "PreparedRun against run, MLP",
    "import and a first tiny session",
    "run, all results kept, MLP",
    "a sequence of 1,000 tensors in and out",
)


def draw(measured, path):
    rows = [row for name in SHOWN for row in measured if row.name == name]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.23 * len(rows) + 0.9), layout="constrained")
    colours = ["#2a7ab0" if row.ratio >= 1 else "#c8553d" for row in rows]
    axes.barh(
        [row.name for row in rows],
        [min(row.ratio, LONGEST) - 1 for row in rows],
        left=1,
        color=colours,
    )
    for place, row in enumerate(rows):
        axes.text(min(max(row.ratio, 1), LONGEST) * 1.04, place, f"{row.ratio:.2f}x", va="center")
    ticks = [0.125, 0.25, 0.5, 1, 2, 4, 8]
    axes.set(xscale="log", xlim=(0.09, 17), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_xlabel("Against the official binding (right of 1x is better)")
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
