import inspect
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ding_like import model as models
from ding_like.utils import POLICY_REGISTRY

DOCS = Path(__file__).parents[2] / "docs"
POLICIES = (DOCS / "policies.md").read_text(encoding="utf-8")
PAGE = POLICIES + "".join(
    (DOCS / name).read_text(encoding="utf-8") for name in ("recurrent.md", "offline.md", "selfplay.md")
)


def section(heading):
    return re.split(r"\n#+ ", PAGE.split(f"# {heading}\n")[1])[0]


def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


Q, PPO_ONLY = ["Replay keys", "DQN"], ["epoch_per_collect", "clip_ratio", "target_kl", "ppo_param_init"]
VALUE = ["Offline keys", "Value keys"]
SECTIONS = {
    "dqn": (Q, []),
    "c51": (Q, ["learn.loss"]),
    "rainbow": ([*Q, "Rainbow"], []),
    **dict.fromkeys(["qrdqn", "iqn"], ([*Q, "QR-DQN and IQN"], ["learn.loss"])),
    "ppo": (["PPO"], []),
    "a2c": (["PPO", "A2C"], ["recompute_adv", *(f"learn.{key}" for key in PPO_ONLY)]),
    **dict.fromkeys(["sac", "discrete_sac"], (["Replay keys", "SAC"], [])),
    "ddpg": (["Replay keys", "DDPG"], []),
    "td3": (["Replay keys", "DDPG", "TD3"], []),
    "r2d2": ([*Q, "R2D2"], ["learn.loss"]),
    "recurrent_ppo": (["PPO", "Recurrent PPO"], []),
    "impala": (["IMPALA"], []),
    "bc": (["Offline keys", "BC"], []),
    "discrete_bc": (["Offline keys", "BC"], ["learn.loss", "learn.action_units"]),
    "discrete_cql": (["Offline keys", "Discrete CQL"], ["learn.action_units"]),
    "dmil": (["Offline keys", "DMIL"], []),
    "iql": ([*VALUE, "IQL"], []),
    "td3_bc": ([*VALUE, "TD3+BC"], []),
    "doge": ([*VALUE, "TD3+BC", "DOGE"], []),
    "cql": ([*VALUE, "Conservative keys", "CQL"], []),
    "h2o": ([*VALUE, "Conservative keys", "H2O"], []),
    "mopp": ([*VALUE, "MOPP"], []),
}


@pytest.mark.parametrize("name", list(POLICY_REGISTRY))
def test_every_key_is_listed_with_its_default(name):
    headings, lacks = SECTIONS[name]
    tables = "".join(map(section, ["Shared keys", *headings]))
    rows = re.findall(r"^\| `([\w.]+)`(?: †)? \| `?(.*?)`? ?\|", tables, re.MULTILINE)
    listed = {key: YAML(typ="safe").load(default) for key, default in rows if key not in lacks}
    assert listed == dict(flatten(POLICY_REGISTRY.get(name).Config().model_dump(mode="json"))) | {"type": None}


@pytest.mark.parametrize("model", [getattr(models, name) for name in models.__all__])
def test_every_argument_of_a_stock_model_is_listed(model):
    assert [name for name in list(inspect.signature(model).parameters)[2:] if f"`{name}`" not in PAGE] == []


def test_the_examples_run():
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", POLICIES, re.DOTALL)), namespace)
    assert namespace["policy"].update_count == 4
