"""The algorithms' classes and their typed keywords keep in step with the table that translates them."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import ding_like
from ding_like.api import reference
from ding_like.api.agent import OfflineAgent
from ding_like.api.signatures import keyword_types, meanings
from ding_like.config import load_config
from ding_like.config.spellings.table import ROWS
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import POLICY_REGISTRY, is_stock
from tests.paths import ROOT

CLASSES = reference.agent_classes()
RATE = {"start": 0.123, "end": 0.0}
# A value for each keyword that no algorithm has as its default, or else two values of which one is not.
VALUES = {
    **dict.fromkeys(("gamma", "gae_lambda", "tau", "target_kl", "holdout", "expectile", "rms_prop_eps"), (0.123,)),
    **dict.fromkeys(("exploration_initial_eps", "exploration_final_eps", "exploration_fraction"), (0.123,)),
    **dict.fromkeys(("exp_name", "init_from"), ("folder",)),
    **dict.fromkeys(("env_kwargs", "eval_env_kwargs", "encoder_kwargs", "features_extractor_kwargs"), ({"a": 1},)),
    **dict.fromkeys(("encoder", "features_extractor_class"), (nn.Flatten,)),
    **dict.fromkeys(("optimizer", "optimizer_class"), (torch.optim.SGD,)),
    **dict.fromkeys(("eval_freq", "target_update_interval", "buffer_size"), (123_456,)),
    **dict.fromkeys(("initial_std", "log_std_init"), (0.5,)),
    **dict.fromkeys(("learning_rate", "clip_range"), (RATE,)),
    "device": ("cuda",),
    "executor": ("eager",),
    "verbose": (0,),
    "manager": ("subprocess",),
    "info_keys": ({"cost": "sum"},),
    "best": ({"minimize": "return"},),
    "env_schedule": ({"mass": {"start": 1, "end": 2}},),
    "optimizer_kwargs": ({"eps": 0.1},),
    "net_arch": ([7, 7],),
    "activation_fn": (nn.ELU,),
    "policy_kwargs": ({"net_arch": [7]},),
    "her": (True,),
    "columns": ({"reward": "pay"},),
    "episode_end": ("truncated",),
}


def test_each_algorithm_has_a_class_of_its_kind_at_the_top_level():
    stock = [name for name in POLICY_REGISTRY if is_stock(POLICY_REGISTRY.get(name))]
    assert sorted(each.algorithm for each in CLASSES) == sorted(stock)
    for each in CLASSES:
        assert getattr(ding_like, each.__name__) is each
        assert issubclass(each, OfflineAgent) == POLICY_REGISTRY.get(each.algorithm).data_spec.offline


@pytest.mark.parametrize("kind", CLASSES)
def test_the_typed_keywords_are_those_that_are_translated(kind):
    typed = keyword_types(kind.__init__)
    # The budget is an argument of `learn`.
    assert {*typed.__annotations__} == {*reference.table_of(kind.algorithm), "policy_kwargs"} - {"total_timesteps"}
    assert meanings(typed).keys() == typed.__annotations__.keys() <= inspect.signature(kind).parameters.keys()


@pytest.mark.slow
def test_every_row_of_the_table_changes_some_algorithms_config():
    served = {row: each for each in CLASSES for row in reference.table_of(each.algorithm).values()}
    assert served.keys() == set(ROWS)
    before = {kind: load_config(kind.algorithm) for kind in set(served.values())}
    for row, kind in served.items():
        is_switch = keyword_types(kind.__init__).__annotations__.get(row.name) is bool
        values = VALUES.get(row.name, (True, False) if is_switch else (17,))
        assert any(load_config(kind.algorithm, {row.name: value}) != before[kind] for value in values), row.name


def test_stable_baselines3s_first_argument_is_explained():
    with pytest.raises(ConfigError, match="Leave out 'MlpPolicy', and give the env first"):
        ding_like.PPO("MlpPolicy", "CartPole-v1")


def test_a_notebook_completes_the_algorithms_own_keywords():
    jedi = pytest.importorskip("jedi")

    def offered(text):
        return [each.name for each in jedi.Interpreter(text, [{"PPO": ding_like.PPO, "DQN": ding_like.DQN}]).complete()]

    assert offered("PPO('CartPole-v1', clip_") == ["clip_range="]
    assert offered("DQN('CartPole-v1', clip_") == []
    assert "n_steps: Steps of each env in a rollout." in ding_like.PPO.__init__.__doc__


@pytest.mark.slow
def test_a_type_checker_finds_wrong_names_and_types(monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    Path("mypy.ini").write_text("[mypy]\nfollow_imports = silent\nno_site_packages = True\n")  # torch takes a minute.
    calls = [
        "SAC('a', ent_coef='auto', tau=0.1)",
        "PPO('a', tau=0.1)",
        "PPO('a', n_steps='8')",
        "IQL('a', expectile=1)",
    ]
    report = api.run(["-c", "\n".join(["import ding_like", *(f"ding_like.{each}" for each in calls)])])[0]
    assert re.findall(r"<string>:(\d): error: .*\[(.*)\]", report) == [("3", "call-arg"), ("4", "arg-type")]


def test_the_page_of_keywords_is_current():
    assert (ROOT / "docs/reference/keywords.md").read_text() == reference.page(), f"Run: {reference.COMMAND}"
