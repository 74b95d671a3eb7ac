import inspect
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ding_like.model import DQN, VAC, ContinuousQAC
from ding_like.policy import DQNPolicy, PPOPolicy, SACPolicy

PAGE = (Path(__file__).parents[2] / "docs" / "policies.md").read_text(encoding="utf-8")


def section(heading):
    return re.split(r"\n#+ ", PAGE.split(f"# {heading}\n")[1])[0]


def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


@pytest.mark.parametrize(
    ("policy", "headings"),
    [(DQNPolicy, ["Replay keys", "DQN"]), (PPOPolicy, ["PPO"]), (SACPolicy, ["Replay keys", "SAC"])],
)
def test_every_key_is_listed_with_its_default(policy, headings):
    tables = "".join(map(section, ["Shared keys", *headings]))
    rows = re.findall(r"^\| `([\w.]+)`(?: †)? \| `?(.*?)`? ?\|", tables, re.MULTILINE)
    listed = {key: YAML(typ="safe").load(default) for key, default in rows}
    assert listed == dict(flatten(policy.Config().model_dump())) | {"type": None}


@pytest.mark.parametrize("model", [DQN, VAC, ContinuousQAC])
def test_every_argument_of_a_stock_model_is_listed(model):
    assert [name for name in list(inspect.signature(model).parameters)[2:] if f"`{name}`" not in PAGE] == []


def test_the_examples_run():
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), namespace)
    assert namespace["policy"].update_count == 4
