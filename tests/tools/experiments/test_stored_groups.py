"""Sweeps and seeds that began under version 1, before some of today's keys, go on as they began."""

import json
from pathlib import Path

import pytest

from ding_like.config import load_config, outlines
from ding_like.config.checks.keywords import keyword_defaults
from ding_like.config.files.readers import read_file
from ding_like.tools.experiments.records import LATER_KEYS, differing_keys, settings_of
from ding_like.utils.registry import MODEL_REGISTRY
from tests.entry.support import refused, succeed
from tests.tools.experiments.support import calls, use_stand_in

CONFIG = {
    "exp_name": "run",
    "env": {"env_id": "CartPole-v1"},
    "policy": {"type": "ppo"},
    "runtime": {"executor": "eager"},
    "max_env_step": 100,
}


def mark_as_version_1(run):
    """The stand-in writes no version."""
    path = Path(run, "config.yaml")
    path.write_text(json.dumps(read_file(path)[0] | {"version": 1}))


def test_a_stored_run_is_the_same_experiment_as_its_config_gives_today():
    stored = Path(__file__).parents[2] / "fixtures" / "run_v2_ppo" / "config.yaml"
    then, now = settings_of(read_file(stored)[0]), settings_of(load_config(stored))
    assert not LATER_KEYS.keys() & {*then, *differing_keys([then, now])}
    assert differing_keys([then, then | {"policy.learn.optimizer": "sgd"}]) == ["policy.learn.optimizer"]


def test_a_model_argument_at_its_default_is_the_same_as_one_left_out():
    def with_model(**model):
        return settings_of({"policy": {"type": "ppo", "model": model}})

    spelt_out = with_model(activation="relu", encoder_hidden_size_list=[128, 128, 64], norm_type=None)
    assert differing_keys([with_model(), spelt_out]) == []
    for other in ("tanh", None):
        assert differing_keys([with_model(), with_model(activation=other)]) == ["policy.model.activation"]
    assert differing_keys([with_model(type="my:Net"), with_model(type="my:Net", activation="relu")])


@pytest.mark.parametrize("algorithm", list(outlines._ALGORITHMS))
def test_those_defaults_are_read_right_without_importing_the_model(algorithm):
    model = MODEL_REGISTRY.get(outlines.stock_model_name(algorithm))
    assert keyword_defaults(outlines.model_outline(f"{model.__module__}:{model.__name__}")) == keyword_defaults(model)


@pytest.mark.slow
def test_a_sweep_goes_on_with_the_command_that_began_it(monkeypatch):
    optuna = pytest.importorskip("optuna")
    use_stand_in(monkeypatch)
    Path("config.yaml").write_text(json.dumps(CONFIG))
    Path("space.yaml").write_text("policy.discount_factor: [0.1, 0.6]")
    sweep = "sweep", "config.yaml", "space.yaml", "--jobs", "1", "--trials"
    succeed(*sweep, 1, "version=1")
    mark_as_version_1(next(Path("run").glob("trial_*")))
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{next(Path('run').glob('*.db'))}")
    identity = study.user_attrs["identity"]
    study.set_user_attr("identity", {key: identity[key] for key in identity.keys() - LATER_KEYS.keys()})
    assert "another policy.learn.optimizer" in refused(*sweep, 2, "policy.learn.optimizer=sgd")
    succeed(*sweep, 2, "policy.model.activation=relu")
    assert [call["version"] for call in calls()] == ["1", "1"]


def test_further_seeds_join_with_the_command_that_began_them(monkeypatch):
    use_stand_in(monkeypatch)
    Path("config.yaml").write_text(json.dumps(CONFIG))
    succeed("train", "config.yaml", "--seeds", "0", "version=1")
    mark_as_version_1("run/seed0")
    succeed("train", "config.yaml", "--seeds", "1")
    assert read_file(Path("run/base.yaml"))[0]["version"] == 1


def test_a_scripts_waiting_seeds_get_the_defaults_of_those_that_began(monkeypatch):
    use_stand_in(monkeypatch)
    Path("config.py").write_text(f"main_config = {CONFIG}")
    Path("orders.json").write_text(json.dumps({"seed1": "fail"}))
    refused("train", "config.py", "--seeds", "0-1", "--jobs", "1")
    mark_as_version_1("run/seed0")
    Path("orders.json").unlink()
    succeed("resume", "run")
    assert [(call["folder"], call.get("version")) for call in calls()[2:]] == [("seed1", "1")]
