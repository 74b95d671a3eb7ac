"""The table of Stable-Baselines3's examples in docs/migration.md: its code runs, and ours is never the longer."""

import re
from pathlib import Path

import pytest

from tests.paths import ROOT
from tests.processes import python
from tests.test_docs import with_short_learning

TABLE = (ROOT / "docs/migration.md").read_text(encoding="utf-8").partition("| Job |")[2].partition("\n\n")[0]
ROWS = [line.strip("| ").split(" | ") for line in TABLE.splitlines()[2:]]
THEIR_IMPORTS = """
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv as SubprocVecEnv, VecNormalize
"""


def code_of(cell):
    return re.sub("`", "", cell).replace("<br>", "\n").replace("&emsp;", "    ")


def test_no_job_takes_more_lines_here():
    counts = [[len(code_of(cell).splitlines()) for cell in row[1:3]] for row in ROWS]
    assert len(ROWS) == 10 and all(ours <= theirs for theirs, ours in counts)
    assert [row[3] for row in ROWS] == [f"{theirs}, {ours}" for theirs, ours in counts]


def run(imports, cells):
    code = with_short_learning("\n".join(map(code_of, cells)))
    Path("jobs.py").write_text(f"from torch import nn\n{imports}\n{code}\n")
    python("jobs.py")


@pytest.mark.slow
def test_our_column_runs():
    run("from ding_like import PPO, load", [f"{row[2]}<br>agent.learn(1)" for row in ROWS])
    assert Path("cartpole.mp4").stat().st_size and Path("cartpole/agent.json").is_file()


@pytest.mark.slow
def test_their_column_runs():
    """But for the video, which needs MoviePy."""
    run(THEIR_IMPORTS, [row[1] for row in ROWS if "video" not in row[0]])
    assert Path("statistics.pkl").is_file()
