import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from ding_like.utils import POLICY_REGISTRY

DOCS = Path(__file__).parents[2] / "docs"
POLICIES = (DOCS / "policies.md").read_text(encoding="utf-8")
PAGE = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("recurrent.md", "offline.md"))


def section(heading):
    return re.split(r"\n#+ ", PAGE.split(f"# {heading}\n")[1])[0]


def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


VALUE = ["Offline keys", "Value keys"]
SECTIONS = {
    "r2d2": (["R2D2"], []),
    "recurrent_ppo": (["Recurrent PPO"], []),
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


@pytest.mark.parametrize("name", SECTIONS)
def test_a_table_beside_the_generated_reference_has_the_true_defaults(name):
    headings, lacks = SECTIONS[name]
    rows = re.findall(r"^\| `([\w.]+)`(?: †)? \| `?(.*?)`? ?\|", "".join(map(section, headings)), re.MULTILINE)
    listed = {key: YAML(typ="safe").load(default) for key, default in rows if key not in lacks}
    defaults = dict(flatten(POLICY_REGISTRY.get(name).Config().model_dump(mode="json")))
    assert listed and listed == {key: defaults[key] for key in listed}


def test_the_examples_run():
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", POLICIES, re.DOTALL)), namespace)
    assert namespace["policy"].update_count == 4
