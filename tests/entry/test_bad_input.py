from pathlib import Path

import psutil
import pytest

from ding_like.framework.folder_lock import FolderLock
from ding_like.recipes.runs import require_unused
from ding_like.utils.errors import ConfigError
from tests.entry.support import command, invoke, refused, result_of, snapshot_of, succeed, write_config


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["max_env_steps=10"], ["'max_env_steps'", "'max_env_step'"]),
        (["policy.learn.batchsize=8"], ["'policy.learn.batchsize'", "'policy.learn.batch_size'"]),
        (["policy.model.duelling=false"], ["'policy.model.duelling'", "dueling"]),
        (["policy.learn.batch_size=many"], ["policy.learn.batch_size", "'many'"]),
        (["policy.learn.batch_size=0"], ["policy.learn.batch_size", "1"]),
        (["max_env_step=1.5"], ["max_env_step", "1.5"]),
        (["policy.discount_factor=1.5"], ["policy.discount_factor", "1.5"]),
        (["seed=1", "seed=2"], ["'seed' twice"]),
        (["seed", "1"], ["'seed'", "key=value"]),
        (["--max-env-step", "1"], ["--max-env-step", "max_env_step=VALUE"]),
        (["runtime.executor=compile"], ["runtime.executor", "compiled"]),
        (["policy.type=dqm"], ["'dqm'", "Did you mean 'dqn'?"]),
        (["env.env_id=CartPol-v1"], ["CartPol-v1", "CartPole-v"]),
        (["env.env_id=my_envs:Stedy"], ["'Stedy'", "Did you mean 'Steady'?"]),
        (["env.env_id=my_envs:Steady", "env.kwargs.lenght=3"], ["lenght", "length"]),
        (["env.env_id=Pendulum-v1"], ["needs discrete actions", "sac or ppo"]),
        (["policy.type=sac"], ["needs continuous actions", "dqn or ppo"]),
        (["policy.model={type: 'my_models:Nett'}"], ["'Nett'", "Did you mean 'Net'?"]),
        (["policy.model.action_shape=5"], ["policy.model.action_shape is 5", "needs 2"]),
        (["runtime.resume=true"], ["Cannot resume run"]),
        (["exp_name=my_envs.py"], ["my_envs.py", "another exp_name"]),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix_and_the_folder_stays_free(overrides, words):
    message = refused("train", write_config(), *overrides)
    assert all(word in message for word in words), message
    require_unused("run")
    FolderLock(Path("run"), seconds=0).release()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "cartpole_pop"], ["'cartpole_pop'", "Did you mean 'cartpole_ppo'?"]),
        (["train", "tinny.json"], ["tinny.json", "Did you mean 'tiny.json'?"]),
        (["train", "ppo"], ["env.env_id"]),
        (["train", "broken.yaml"], ["broken.yaml", "line"]),
        (["train", "misspelt.yaml"], ["'policy.lern'", "'policy.learn'"]),
        (["train"], ["CONFIG"]),
    ],
)
def test_a_bad_config_is_refused_and_nothing_is_written(arguments, words):
    write_config()
    Path("broken.yaml").write_text("env: {env_id: CartPole-v1\npolicy: [")
    Path("misspelt.yaml").write_text("env: {env_id: CartPole-v1}\npolicy: {type: ppo, lern: {batch_size: 8}}")
    message = refused(*arguments)
    assert all(word in message for word in words), message
    assert not list(Path().rglob("config.yaml"))


def test_a_real_process_exits_with_one_line_and_no_traceback():
    done = command("train", "cartpole_ppo", "sed=1", status=1)
    assert done.stdout == "" and done.stderr == "Error: Unknown key 'sed'. Did you mean 'seed'?\n"


@pytest.mark.parametrize("arguments", [["--traceback", "train", "nothing"], ["train", "nothing", "--traceback"]])
def test_a_traceback_can_be_asked_for(arguments):
    with pytest.raises(ConfigError):
        invoke(*arguments)


FAULTS = {
    "raise": "ValueError: the cable came loose",
    "hang": "env.manager.step_timeout",
    "nan_obs": "obs holds NaN",
    "nan_reward": "reward: NaN",
    "die": "7",
}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("fault", "manager"),
    [
        *((fault, "base") for fault in FAULTS if fault != "die"),
        *((fault, "subprocess") for fault in ("raise", "die")),
        *(pytest.param(fault, "subprocess", marks=pytest.mark.slow) for fault in ("hang", "nan_obs", "nan_reward")),
    ],
)
def test_a_faulty_env_is_named_with_its_step_and_the_run_resumes_once_it_is_mended(fault, manager):
    Path("broken").write_text(fault)
    message = refused(
        *("train", write_config(), "env.env_id=my_envs:Faulty", "env.n_evaluator_episode=0"),
        *(f"env.manager.type={manager}", "runtime.snapshot_seconds=0"),
        f"env.manager.step_timeout={1 if fault == 'hang' else 60}",
    )
    assert "Env 0, at step 20" in message and FAULTS[fault] in message.partition("step 20")[2], message
    workers = {int(path.name.removeprefix("pid_")) for path in Path().glob("pid_*")} - {psutil.Process().pid}
    assert len(workers) >= (2 if manager == "subprocess" else 0)
    assert not any(map(psutil.pid_exists, workers))
    # Each env makes 8 steps a collection, so its 20th falls in the third.
    assert snapshot_of("run")["context"]["ctx.env_step"] == 32
    Path("broken").unlink()
    succeed("resume", "run", "env.manager.step_timeout=60")
    assert result_of("run")["env_step"] == 64 and "inexact_resume" not in result_of("run")


def test_an_env_that_fails_in_the_first_iteration_leaves_the_first_snapshot():
    Path("broken").write_text("raise")
    assert "the cable came loose" in refused("train", write_config(), "env.env_id=my_envs:Faulty")
    assert snapshot_of("run")["total_step"] == 0
