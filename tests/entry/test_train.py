import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ding_like import __version__
from ding_like.config import load_config
from ding_like.config.files.shipped import shipped_configs
from ding_like.entry.cli import main
from ding_like.utils import POLICY_REGISTRY
from tests.entry.support import TINY, command, files_of, refused, result_of, rows_of, slow, succeed, write_config
from tests.processes import python

SHORT = ("runtime.executor=eager", "env.n_evaluator_episode=1", "env.max_eval_episode_steps=5")
FORMATS = {
    "yaml": """
max_env_step: 4.8e1
env: {env_id: Acrobot-v1, n_evaluator_episode: 0}
policy:
  type: dqn
  random_collect_size: 0
  learn: {batch_size: 8, update_per_collect: 2}
""",
    "json": """{"max_env_step": 48, "env": {"env_id": "Acrobot-v1", "n_evaluator_episode": 0},
"policy": {"type": "dqn", "random_collect_size": 0, "learn": {"batch_size": 8, "update_per_collect": 2}}}""",
    "toml": """
max_env_step = 48
env = {env_id = "Acrobot-v1", n_evaluator_episode = 0}
[policy]
type = "dqn"
random_collect_size = 0
learn = {batch_size = 8, update_per_collect = 2}
""",
    "py": """
from easydict import EasyDict
main_config = EasyDict(
    max_env_step=48,
    env=dict(env_id="Acrobot-v1", n_evaluator_episode=0),
    policy=dict(learn=dict(batch_size=8, update_per_collect=2)),
)
create_config = EasyDict(policy=dict(type="dqn"), env_manager=dict(type="base"))
""",
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_in_each_format_trains_into_a_folder_named_after_it(suffix):
    Path(f"mine.{suffix}").write_text(FORMATS[suffix])
    output = succeed("train", f"mine.{suffix}", "seed=3")
    assert "Stopped by max_env_step at 48 env steps. The run is in runs/mine_seed3" in output
    # Six collections of 8 steps, with two updates each.
    assert result_of("runs/mine_seed3")["train_iter"] == 12
    assert result_of("runs/mine_seed3")["eval_value"] is None


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1"), *slow(("ppo", "CartPole-v1"), ("ppo", "Pendulum-v1"))],
)
def test_a_bare_algorithm_trains_on_the_env_that_is_named(algorithm, env_id):
    few = ["policy.learn.epoch_per_collect=1"] if algorithm == "ppo" else ["policy.random_collect_size=32"]
    succeed("train", algorithm, *few, f"env.env_id={env_id}", "max_train_iter=2", "exp_name=runs/a", *SHORT)
    result = result_of("runs/a")
    assert result["stop_reason"] == "max_train_iter" and result["train_iter"] >= 2
    assert load_config("runs/a/config.yaml").policy.type == algorithm


def test_a_run_folder_holds_config_logs_checkpoints_snapshots_and_result():
    succeed("train", write_config(), "max_env_step=160")
    names = {re.sub(r"[\d.]{8,}", "N", path.relative_to("run").as_posix()) for path in files_of("run")} - {".lock"}
    assert names == {
        *("config.yaml", "metrics.jsonl", "events.out.tfeventsN", "result.json"),
        *("ckpt/eval.pth.tar", "ckpt/final.pth.tar", "snapshot/Npt"),
    }
    assert load_config("run/config.yaml") == load_config(TINY, ["max_env_step=160", "runtime.threads=1"])
    result, evaluations = result_of("run"), rows_of("run", "eval")
    assert (result["env_step"], result["train_iter"], result["stop_reason"]) == (160, 10, "max_env_step")
    assert [row["env_step"] for row in evaluations] == [0, 160]
    assert result["eval_value"] == evaluations[-1]["episode_return_mean"]
    assert result["env_episode"] == len(rows_of("run", "episode")) > 0
    plotted = EventAccumulator("run").Reload().Scalars("basic/eval_episode_return_mean")
    assert [(point.step, point.value) for point in plotted] == [
        (row["env_step"], row["episode_return_mean"]) for row in evaluations
    ]


def test_a_run_stops_at_stop_value():
    succeed(
        "train", write_config(), "env.env_id=my_envs:Steady", "env.stop_value=5", "policy.eval.evaluator.eval_freq=1"
    )
    assert result_of("run")["stop_reason"] == "stop_value" and result_of("run")["env_step"] < 64


def test_whole_episodes_are_collected_with_n_episode():
    succeed("train", write_config(), "env.env_id=my_envs:Steady", "policy.collect.n_episode=4")
    # Four collections of 4 episodes of 5 steps.
    assert (result_of("run")["env_step"], result_of("run")["train_iter"]) == (80, 4)


def test_a_seed_gives_one_run_and_another_seed_another():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        succeed("train", write_config(), f"exp_name={name}", f"seed={seed}")
    assert rows_of("a") == rows_of("b") != rows_of("c")


def test_an_existing_run_is_never_overwritten():
    succeed("train", write_config(exp_name="my run"))
    before = files_of(".")
    assert "`ding-like resume 'my run'`" in refused("train", "tiny.json", "seed=1")
    assert files_of(".") == before


def test_a_users_own_config_yaml_is_never_overwritten():
    Path("run").mkdir()
    Path("run/config.yaml").write_text(text := f"# My notes.\n{json.dumps(TINY)}")
    assert "would overwrite the config.yaml" in refused("train", "run/config.yaml")
    assert Path("run/config.yaml").read_text() == text


@pytest.mark.parametrize(("name", "manager"), [("Steady", "base"), ("make_steady", "subprocess"), ("Nested", "base")])
def test_an_env_in_the_working_directory_trains_and_is_evaluated(name, manager):
    succeed("train", write_config(), f"env.env_id=my_envs:{name}", "env.kwargs.length=7", f"env.manager.type={manager}")
    assert {row["episode_return"] for row in rows_of("run", "episode")} == {7.0}
    assert json.loads(succeed("eval", "run", "--json"))["return_mean"] == 7.0


def test_the_installed_command_finds_the_working_directorys_modules_and_says_nothing_else():
    config = write_config(middleware=[{"use": "my_middleware:Bonus", "after": "collector"}])
    done = command("train", config, "env.env_id=my_envs:Steady", "runtime.progress=false")
    assert done.stdout == "Stopped by max_env_step at 64 env steps, last evaluation 5. The run is in run\n"
    assert done.stderr == ""


def test_list_names_every_algorithm_and_shipped_config():
    output = succeed("list")
    for offline, heading in enumerate(["env.env_id", "data.path"]):
        names = [name for name in POLICY_REGISTRY if POLICY_REGISTRY.get(name).data_spec.offline == offline]
        assert f"for any {heading}: {', '.join(names)}\n" in output
    assert re.findall(r"^  (\w+) ", output, re.MULTILINE) == list(shipped_configs())
    assert re.search(r"cartpole_ppo +ppo +CartPole-v1 +100,000 steps", output)


def test_version():
    assert __version__ in succeed("--version")


def test_help_does_not_wait_for_torch():
    imports = python("-X", "importtime", "-m", "ding_like", "--help").stderr
    assert "click" in imports and "torch" not in imports


@pytest.mark.slow
def test_importing_every_module_is_quiet_and_writes_nothing():
    before = files_of(".")
    program = """
import importlib, logging, pkgutil, ding_like, dizoo
for package in (ding_like, dizoo):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
assert callable(ding_like.load_policy) and not logging.getLogger().handlers
"""
    done = python("-W", "error", "-c", program)
    assert (done.stdout, done.stderr) == ("", "")
    assert files_of(".") == before


def test_a_character_that_the_output_cannot_take_is_spelt_out():
    arguments = ["train", write_config(), "exp_name=\u00e9\u4e2d", "max_env_step=16"]
    assert CliRunner("cp1252").invoke(main, arguments).stdout.endswith("\u00e9\\u4e2d\n")
