"""The evaluators in a run, and `ding-like ope`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ding_like import load_policy
from ding_like.config import load_config
from ding_like.data import load_dataset, offline_data_save_type
from ding_like.data.feed import split_rows
from ding_like.ope import fqe
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.tools.recording import record
from ding_like.utils.errors import ConfigError
from tests.entry.support import refused, result_of, rows_of, succeed, write_config
from tests.ope.logs import corridor, paid_by_action

SMALL = ("policy.learn.batch_size=16", "policy.eval.evaluator.eval_freq=4", "runtime.executor=eager")
BRIEF = ("ope.fqe.updates=5", "ope.model_based.updates=5", "ope.model_based.hidden_size_list=[8]")
BRIEF += ("ope.model_based.episode_steps=5", "ope.model_based.eval_size=16")
NARROW = "policy.model.actor_hidden_size_list=[8]"


def saved(dataset, name="log"):
    offline_data_save_type(dataset, f"{name}.pkl")
    return f"{name}_demos.hdf5"


def train(name, updates, *settings, algorithm="bc"):
    settings = f"exp_name={name}", f"max_train_iter={updates}", "data.path=log_demos.hdf5", *settings
    succeed("train", algorithm, NARROW, *SMALL, *BRIEF, *settings)


def ope(*arguments):
    return json.loads(succeed("ope", *arguments, "--json"))


def weights(run, name="final"):
    return {key: value.tolist() for key, value in read_checkpoint(Path(run, f"ckpt/{name}.pth.tar"))["model"].items()}


def at_once(previous, obs, action, next_obs):
    return obs[:, 0] == obs[:, 0]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("method", ["fqe", "model_based", "holdout"])
def test_a_run_without_an_env_keeps_its_best_resumes_exactly_and_trains_undisturbed(method):
    saved(paid_by_action())
    train("whole", 10, f"ope.method={method}", "data.holdout=0.2")
    values = {row["train_iter"]: row["episode_return_mean"] for row in rows_of("whole", "eval")}
    assert list(values) == [4, 8, 10] == [row["train_iter"] for row in rows_of("whole", "ope")]
    best = read_checkpoint(Path("whole/ckpt/eval.pth.tar"))
    assert best["eval_value"] == max(values.values()) == values[best["train_iter"]]

    train("plain", best["train_iter"], "ope.method=none", "data.holdout=0.2")
    assert weights("plain") == weights("whole", "eval")
    if best["train_iter"] < 10:
        succeed("resume", "plain", "max_train_iter=10")
    assert weights("plain") == weights("whole")

    train("parts", 4, f"ope.method={method}", "data.holdout=0.2")
    succeed("resume", "parts", "max_train_iter=10")
    assert all(rows_of("parts", kind) == rows_of("whole", kind) for kind in ("eval", "ope"))


def test_the_holdout_evaluator_scores_the_held_out_episodes():
    data = load_dataset(saved(paid_by_action(None, bound=2)))
    train("run", 2, "data.holdout=0.2")
    held, policy = data.take(split_rows(data, load_config("run/config.yaml"))[1]).arrays, load_policy("run")
    error = np.mean(np.square(np.stack([policy(obs) for obs in held["obs"]]) - held["action"])) / 2**2
    (row,) = rows_of("run", "ope")
    assert result_of("run")["eval_value"] == pytest.approx(-error) and row["mse"] == pytest.approx(error)
    assert row["nll"] > 0


def test_a_short_run_takes_a_short_estimate_and_says_so(caplog):
    saved(corridor())
    small = "runtime.executor=eager", "ope.fqe.hidden_size_list=[4]", "ope.fqe.batch_size=8"
    succeed("train", "cql", "data.path=log_demos.hdf5", "exp_name=run", "max_train_iter=2", *small)
    assert [row["updates"] for row in rows_of("run", "ope")] == [459] and "steps ahead" in caplog.text


@pytest.mark.parametrize(
    ("reward", "setting", "message"),
    [
        (None, "ope.method=fqe", "data.columns.reward"),
        (None, "ope.method=model_based", "data.columns.reward"),
        (None, "ope.method=holdout", "data.holdout=0.1"),
        (np.abs, "ope.discount=1", "no limit"),
    ],
)
def test_an_evaluator_that_cannot_work_is_refused_before_training(reward, setting, message):
    assert message in refused("train", "bc", f"data.path={saved(paid_by_action(reward))}", "exp_name=run", setting)
    assert not Path("run/metrics.jsonl").exists()


def test_the_command_takes_the_runs_data_settings_and_discount():
    data = load_dataset(saved(paid_by_action()))
    train("run", 2, "policy.discount_factor=0.5")
    result, expected = ope("run"), fqe(load_policy("run"), data, discount=0.5, updates=5)
    assert (result["estimate"], result["method"], result["discount"]) == (expected.value, "fqe", 0.5)
    assert result.items() >= expected.diagnostics.items() and ope("run", "--seed", 1)["estimate"] != expected.value
    assert "not an episode's return" in succeed("ope", "run")
    ends = f"ope.model_based.done_fn={__name__}:at_once"
    one_step = ope("run", "--method", "model_based", "ope.model_based.episode_steps=1")["estimate"]
    assert ope("run", "--method", "model_based", ends, "ope.discount=0.9")["estimate"] == one_step


def test_the_runs_column_mapping_reads_another_log():
    lines = [f"{row // 5},{row % 5},{row % 3 / 2},{row % 2}" for row in range(20)]
    Path("a.csv").write_text("\n".join(["day,heat,valve,pay", *lines]))
    shutil.copy("a.csv", "b.csv")
    columns = "data.columns={episode: day, obs: heat, action: valve, reward: pay}"
    succeed("train", "bc", "data.path=a.csv", columns, "exp_name=run", "max_train_iter=2", NARROW, *SMALL, *BRIEF)
    assert ope("run", "--data", "b.csv")["estimate"] == ope("run")["estimate"]
    assert ope("run", "data.columns.reward=day")["estimate"] != ope("run")["estimate"]


def test_the_command_evaluates_an_online_runs_checkpoint():
    succeed("train", write_config())
    succeed("collect", "run", "--steps", 100, "--epsilon", 1, "--out", "random-v0")
    for method in ("fqe", "model_based"):
        result = ope("run/ckpt/final.pth.tar", "--data", "random-v0", "--method", method, *BRIEF)
        assert result["estimate"] > 0 and 0.3 < result["action_distance"] < 0.7
    assert "--data FILE" in refused("ope", "run")
    assert "Use the env that the data is from" in refused("ope", "run", "--data", saved(corridor()))
    for setting, message in {
        "seed=1": "--seed",
        "env.env_id=x": "under data and ope",
        "ope=3": "sections",
        "ope.method=env": "--method fqe",
        "ope.fqe.update=3": "updates",
        "ope.fqe.updates=0": "ope.fqe.updates",
    }.items():
        assert message in refused("ope", "run", "--data", "random-v0", setting)


def test_a_policy_behind_wrappers_needs_data_from_behind_them():
    wrapper = "env.env_wrapper=[{type: RescaleAction, kwargs: {min_action: -1, max_action: 1}}]"
    brief = "max_env_step=8", "env.n_evaluator_episode=0", "policy.random_collect_size=8", "runtime.executor=eager"
    succeed("train", "sac", "env.env_id=Pendulum-v1", wrapper, "exp_name=run", *brief)
    data = record(Path("run"), 10, Path("rows"), 0.5, 0)
    assert "--faces wrapped" in refused("ope", "run", "--data", "rows")
    assert ope("run", "--data", "rows", "--faces", "wrapped", *BRIEF)["starts"] == 10
    with pytest.raises(ConfigError, match="faces='wrapped'"):
        fqe(load_policy("run", faces="raw"), data)
