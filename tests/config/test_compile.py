import copy
import pickle
import time
from pathlib import Path

import pytest
from easydict import EasyDict
from torch import nn

from ding_like.config import compile_config, load_config
from ding_like.config.files import shipped
from ding_like.config.run_folder.folder import holds_run, unused_folder
from ding_like.envs import SubprocessEnvManagerV2
from ding_like.policy.dqn import DQNPolicy
from ding_like.policy.ppo import PPOPolicy
from ding_like.utils import POLICY_REGISTRY, ConfigError
from dizoo.classic_control import CartPoleEnv
from tests.config.helpers import minimal, refusal, write

RUN = minimal() | {"exp_name": "runs/a", "seed": 5}


@pytest.fixture
def shipped_files(monkeypatch, tmp_path):
    monkeypatch.setattr(shipped, "shipped_folder", lambda: tmp_path / "shipped")
    write("shipped/pole_dqn.yaml", "seed: 4\npolicy: {type: dqn, nstep: 2}\n")
    write("shipped/pole.yaml", "policy: {type: ppo}\n")
    write("shipped/defaults/dqn.yaml", "policy: {nstep: 3}\n")


def test_names_find_their_files_and_name_the_run(shipped_files):
    assert list(shipped.shipped_configs()) == ["pole", "pole_dqn"]
    tuned, bare = load_config("pole_dqn"), load_config("dqn", ["seed=2"])
    assert (tuned.exp_name, tuned.policy.nstep) == ("runs/pole_dqn_seed4", 2)
    assert (bare.exp_name, bare.policy.nstep) == ("runs/dqn_seed2", 3)
    assert load_config("sac").policy.type == "sac"
    assert load_config(write("x/mine.yml", "policy: {type: sac}")).exp_name == "runs/mine_seed0"
    assert load_config(minimal()).exp_name == "default_experiment"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("pol_dqn", "Did you mean 'pole_dqn'?"),
        ("PPO", "Did you mean 'ppo'?"),
        ("pole_dqn.yaml", "give just 'pole_dqn'"),
        ("old/confg.yaml", "Did you mean 'old/config.yaml'?"),
        ("old/config", "Did you mean 'old/config.yaml'?"),
        ("old", "such as old/config.yaml"),
        ("", "folder"),
        ("x" * 5000, "is not a config file"),
        (3, "A config is a path"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unknown_sources_get_the_nearest_fix(shipped_files, source, words):
    write("old/config.yaml", "seed: 1")
    assert words in refusal(Path(source) if source == "" else source)


def test_configs_share_nothing():
    source = EasyDict(minimal("ppo", model={"encoder_hidden_size_list": [8], "encoder": nn.Linear(1, 1)}))
    source.env = {"kwargs": {"grid": [[1]]}}
    first, second = load_config(source), load_config(source)
    first.policy.learn.batch_size = 1
    first.policy.model.encoder_hidden_size_list.append(9)
    first.env.kwargs.grid[0].append(9)
    first.middleware.append({})
    assert second.policy.learn.batch_size == load_config(source).policy.learn.batch_size == 128
    assert second.policy.model.encoder_hidden_size_list == source.policy.model.encoder_hidden_size_list == [8]
    assert second.env.kwargs.grid == source.env.kwargs.grid == [[1]]
    assert second.middleware == load_config(source).middleware == []
    encoders = (source.policy.model.encoder, first.policy.model.encoder.source, second.policy.model.encoder.source)
    assert len({id(encoder.weight) for encoder in encoders}) == 3


def test_the_inputs_are_untouched():
    main = {"policy": {"learn": {"discount_factor": 0.5}, "load_path": "a"}}
    create = {"policy": {"type": "dqn"}, "env_manager": {"type": "base_v2"}}
    before = copy.deepcopy((main, create))
    compile_config(main, create_cfg=create, seed=3)
    assert (main, create) == before


def test_keys_that_hide_dict_methods_survive():
    odd = {"items": [{"keys": 1}], "update": {"pop": 2}, "__class__": 3, "copy": None}
    cfg = load_config(minimal() | {"env": {"kwargs": odd}, "middleware": [{"use": "m:f", "args": odd}]})
    assert isinstance(cfg, EasyDict)
    for version in (cfg, copy.deepcopy(cfg), pickle.loads(pickle.dumps(cfg)), load_config(cfg)):
        assert dict(version.env.kwargs.items()) == dict(**version.middleware[0].args) == odd
    assert load_config(EasyDict(minimal() | {"env": {"kwargs": {"items": 1}}})).env.kwargs == {"items": 1}


def test_the_seed_argument_wins_only_if_given():
    assert compile_config(RUN, save_cfg=False).seed == 5
    assert compile_config(RUN, seed=0, save_cfg=False).seed == 0
    assert compile_config(RUN, seed=0, overrides=["seed=9"], save_cfg=False).seed == 9
    assert not Path("runs").exists()


def test_the_config_is_saved_in_the_folder():
    Path("runs/a").mkdir(parents=True)
    cfg = compile_config(RUN, save_path="total_config.py")
    assert [path.name for path in Path("runs/a").iterdir()] == ["config.yaml"]
    assert load_config("runs/a/config.yaml") == cfg


def test_a_used_name_gets_a_new_folder_each_time(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda form: "250102_030405")
    names = [compile_config(RUN, seed=seed).exp_name for seed in range(3)]
    assert names == ["runs/a", "runs/a_250102_030405", "runs/a_250102_030405_2"]
    assert [load_config(f"{name}/config.yaml").seed for name in names] == [0, 1, 2]
    assert unused_folder("runs/a/") == "runs/a_250102_030405_3"
    assert Path("runs/a_250102_030405_3").is_dir()


@pytest.mark.parametrize("trace", ["metrics.jsonl", "result.json", "ckpt/eval.pth.tar", "snapshot/1"])
def test_a_run_is_never_overwritten(trace):
    compile_config(RUN)
    assert not holds_run("runs/a")
    assert compile_config(RUN, seed=6, renew_dir=False).exp_name == "runs/a"
    write(f"runs/a/{trace}", "")
    with pytest.raises(ConfigError, match=r"runtime\.resume"):
        compile_config(RUN, seed=7, renew_dir=False)
    assert load_config("runs/a/config.yaml").seed == 6


def test_resuming_touches_nothing(tmp_path):
    assert compile_config(RUN, overrides=["runtime.resume=true"]).exp_name == "runs/a"
    assert not any(tmp_path.iterdir())
    saved = write("runs/a/config.yaml", "kept")
    assert compile_config(RUN, overrides=["runtime.resume=true"]).exp_name == "runs/a"
    assert (saved.read_text(), len(list(Path("runs").iterdir()))) == ("kept", 1)


@pytest.mark.parametrize("name", ["file", "file/run", "x" * 300, "a\0b", " "], ids=lambda name: repr(name[:10]))
def test_an_impossible_folder_is_refused(name):
    write("file", "")
    with pytest.raises(ConfigError, match="exp_name"):
        compile_config(RUN | {"exp_name": name})


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_config(RUN | {"exp_name": "~/a"}).exp_name == f"{tmp_path}/a"


class ModulePolicy(DQNPolicy):
    pass


def test_classes_take_the_place_of_types():
    class LocalPolicy(DQNPolicy):
        pass

    cfg = compile_config({}, SubprocessEnvManagerV2, PPOPolicy, env=CartPoleEnv, evaluator=None)
    assert (cfg.policy.type, cfg.env.type, cfg.env.manager.type) == ("ppo", "cartpole", "subprocess")
    for own in (ModulePolicy, LocalPolicy):
        assert POLICY_REGISTRY.resolve(compile_config(RUN, policy=own).policy.type) is own
    with pytest.raises(ConfigError, match=r"policy=PPOPolicy, but policy\.type is 'dqn'"):
        compile_config(RUN, policy=PPOPolicy)


def test_overrides_reach_the_keys_that_scripts_read():
    source = minimal(load_path="old", collect={"save_path": "old", "model_path": "kept"})
    overrides = ["policy.load_path=new", "policy.collect={save_path: 007, collect_count: 5}", "env.replay_path=video"]
    cfg = compile_config(source, overrides=iter(overrides), save_cfg=False)
    assert (cfg.policy.load_path, cfg.env.replay_path) == ("new", "video") and "load_path" not in cfg.policy
    collect = cfg.policy.collect
    assert (collect.save_path, collect.collect_count, collect.model_path) == ("007", 5, "kept")
