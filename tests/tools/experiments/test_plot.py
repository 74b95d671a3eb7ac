import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ding_like.tools.experiments.plotting import figure_of
from tests.entry.support import refused, succeed
from tests.tools.experiments.support import write_group, write_run

pytest.importorskip("matplotlib")


def test_the_band_ends_with_an_unfinished_run_and_the_others_go_on_alone():
    write_run("a/seed0", {0: 0, 100: 10})
    write_run("a/seed1", {0: 2, 20: 8}, 1, "stop_value")
    write_run("a/seed2", {0: 4, 50: 2}, 2, None)
    (axes,) = figure_of(["a"]).axes
    centre, alone = (line.get_xydata().tolist() for line in axes.lines)
    # At 20 the runs stand at 2, 8 and 3.2; at 50, at 5, 8 and 2.
    assert centre == [[0, 2], [20, pytest.approx(4.4)], [50, 5]] and alone == [[50, 5], [100, 10]]
    # Of three runs, a resample is all the lowest with a chance of 1/27, which is above 2.5%.
    assert {(0, 0), (0, 4), (50, 2), (50, 8)} <= set(map(tuple, axes.collections[0].get_paths()[0].vertices))


def test_users_text_stays_text():
    write_group("a", [1, 2], policy={"note": r"$\bad{$"})
    write_group("b", [3], policy={"note": "<b>&\a"})
    succeed("plot", "_first=a", "b", "--out", "out.svg", "--title", "$5 or $6 <script>", "--x", "time")
    texts = {each.text for each in ElementTree.parse("out.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert {r"_first (note=$\bad{$, 2 runs)", r"b (note=<b>&\x07)", "$5 or $6 <script>", "Seconds"} <= texts


def test_a_file_is_replaced_only_when_asked_and_few_runs_are_warned_of(caplog):
    write_group("a", [1, 2])
    Path("out.png").write_text("mine")
    assert "--force" in refused("plot", "a", "--out", "out.png") and Path("out.png").read_text() == "mine"
    succeed("plot", "a", "--out", "out.png", "--force")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG") and "too narrow" in caplog.text
    assert ".png, .svg" in refused("plot", "a", "--out", "out.jpg")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    assert "ding_like[plot]" in refused("plot", "a", "--out", "out.png")
