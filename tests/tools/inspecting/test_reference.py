import inspect
import re

import pytest
from ruamel.yaml import YAML

from ding_like import model as models
from ding_like.config import load_config, schema
from ding_like.config.schema.language import LanguageRunConfig
from ding_like.config.schema.offline import OfflineRunConfig
from ding_like.config.tree import copy_tree
from ding_like.tools.inspecting.model_keys import model_meanings
from ding_like.tools.inspecting.reference import COMMAND, page, rows_of
from ding_like.utils import POLICY_REGISTRY
from tests.paths import ROOT

PAGE = (ROOT / "docs/reference/config.md").read_text(encoding="utf-8")
ALGORITHMS = list(POLICY_REGISTRY)


def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_the_page_is_up_to_date():
    is_current = page() == PAGE
    assert is_current, f"docs/reference/config.md is stale. Run: {COMMAND}"


def test_every_key_has_a_meaning():
    schemas = [OfflineRunConfig, LanguageRunConfig, schema.WrapperConfig, schema.Schedule]
    schemas += [POLICY_REGISTRY.get(name).Config for name in ALGORITHMS]
    bare = {key for each in schemas for key, row in rows_of(each).items() if not row.meaning}
    assert bare == set(), "Put a docstring under each of these fields, with its unit."


@pytest.mark.parametrize("name", [name for name in models.__all__ if not name.endswith("Encoder")])
def test_every_argument_of_a_stock_model_has_a_meaning(name):
    model = getattr(models, name)
    meanings = model_meanings(model)
    assert [key for key in list(inspect.signature(model).parameters)[2:] if not meanings[key]] == []


def defaults_on_the_page(title):
    """Read a section as a person would, following its "As ..., without ..." to the earlier ones."""
    text = re.split(r"\n#+ ", PAGE.split(f"\n### {title}\n")[1])[0]
    defaults = {}
    if parent := re.search(r"^As \[(.*?)\](.*)$", text, re.MULTILINE):
        lacks = re.findall(r"`(.*?)`", parent[2])
        defaults = {key: value for key, value in defaults_on_the_page(parent[1]).items() if key not in lacks}
    return defaults | dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", text, re.MULTILINE))


def test_following_the_page_gives_each_algorithms_keys_and_defaults():
    yaml = YAML(typ="safe")
    for name in ALGORITHMS:
        unset = "other.her.", "eval.best."  # These sections are null by default.
        listed = {key: text for key, text in defaults_on_the_page(name).items() if not key.startswith(unset)}
        expected = dict(flatten(copy_tree(load_config(name).policy | {"model": {}}))) | {"type": None}
        assert yaml.load("\n".join(f"{key}: {text}" for key, text in listed.items())) == expected, name


@pytest.mark.parametrize(
    ("key", "takes"),
    [
        ("env.collector_env_num", "integer >= 1"),
        ("league.max_snapshots", "integer >= 2 and <= 1000"),  # Its own bound replaces that of a count.
        ("data.holdout", "number >= 0 and < 1"),
        ("reward_model.intrinsic_reward_weight", "number >= 0 or schedule"),
        ("env.manager.context", "`fork`, `spawn`, `forkserver` or null"),
        ("seed", "integer >= 0"),
    ],
)
def test_a_keys_range_is_that_of_its_field(key, takes):
    assert rows_of(OfflineRunConfig)[key].takes == takes
