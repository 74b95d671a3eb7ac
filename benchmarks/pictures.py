"""Draws the pictures of docs/results.md from its own tables: `python benchmarks/pictures.py`."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
STYLE = {"svg.hashsalt": "ding_like", "svg.fonttype": "none", "font.family": "sans-serif", "font.size": 11}
OURS, THEIRS = "#00897b", "#9e9e9e"


def table_under(heading: str) -> list[list[str]]:
    """Return the first table of a section, with its header."""
    section = (DOCS / "results.md").read_text(encoding="utf-8").partition(f"# {heading}\n")[2]
    header, _, *rows = re.search(r"(?:^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    return [line.strip("| ").split(" | ") for line in (header, *rows)]


def draw_bars(axes, names: list[str], cells: list[str], title: str, unit: str = "") -> None:
    """A cell is a median with its range, as in "7.3 (6.2 to 9.3)"."""
    for place, (name, cell) in enumerate(zip(names, cells, strict=True)):
        median, low, high = (float(each.replace(",", "")) for each in re.findall(r"[\d.,]+", cell))
        colour = OURS if name.startswith("ding_like") else THEIRS
        axes.barh(place, median, 0.65, color=colour, xerr=[[median - low], [high - median]], error_kw={"lw": 0.8})
        axes.annotate(cell.split()[0] + unit, (high, place), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), names)
    axes.set_title(title, loc="left", fontsize=11, weight="bold")
    axes.invert_yaxis()
    axes.margins(x=0.18)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def time_to_solve() -> Figure:
    _, *rows = table_under("Time to a trained policy")
    figure = Figure(figsize=(6.4, 0.5 + 0.36 * len(rows)), layout="constrained")
    draw_bars(
        figure.subplots(), *[[row[i] for row in rows] for i in (0, 1)], "Seconds to solve CartPole on one core", " s"
    )
    return figure


def speed() -> Figure:
    _, *rows = table_under("Training speed")
    works = {row[0]: [each for each in rows if each[0] == row[0]] for row in rows}
    figure = Figure(figsize=(6.4, 0.55 * len(works) + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplots(len(works), height_ratios=list(map(len, works.values())), gridspec_kw={"hspace": 0.08})
    for axes, (work, own) in zip(panels, works.items(), strict=True):
        draw_bars(axes, [row[1] for row in own], [row[2] for row in own], f"{work}: env steps a second")
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context(STYLE):
        for picture in (time_to_solve, speed):
            picture().savefig(DOCS / f"{picture.__name__}.svg", metadata={"Date": None, "Creator": None})
