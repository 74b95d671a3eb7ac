"""`save`, `load`, `export`, `history` and `plot`."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import ding_like
from ding_like.model import DQN
from ding_like.utils.errors import CheckpointError, ConfigError
from tests.api.support import TINY_DQN, Heater, dqn, ppo, same_weights
from tests.entry.support import succeed

OBS = np.float32([3, 2])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def scaled():
    return gymnasium.wrappers.RescaleAction(Heater(), np.float32(0), np.float32(1))


@pytest.mark.parametrize("env", [Heater, lambda: scaled()])
def test_a_loaded_agent_acts_and_continues_as_the_saved_one_and_leaves_its_folder_alone(env):
    agent = ppo(env).learn(32)
    before = contents(agent.save("saved"))
    loaded = ding_like.load("saved", env)
    assert type(loaded) is ding_like.PPO and loaded.env_step == 32 and loaded.predict(OBS) == agent.predict(OBS)
    assert same_weights(loaded.learn(16), agent.learn(16)) and loaded.env_step == 48
    assert loaded.history["episode"]["env_step"].tolist() == agent.history["episode"]["env_step"].tolist()
    assert contents(Path("saved").absolute()) == before


def test_without_the_training_state_or_in_another_env_a_new_run_starts_from_the_weights(caplog):
    agent = ppo().learn(32)
    agent.save("small", training_state=False), agent.save("whole")
    assert not Path("small/snapshot").exists()
    for loaded in (
        ding_like.load("small", learning_rate=1e-12),
        ding_like.load("whole", Heater(), learning_rate=1e-12),
    ):
        assert loaded.learn(16).env_step == 16 and loaded.predict(OBS) == pytest.approx(agent.predict(OBS), abs=1e-3)
    assert caplog.text.count("A new run starts from the weights") == 2


def test_an_untrained_or_edited_agent_is_saved_as_it_is():
    for agent in (ppo(), ppo().learn(16)):
        next(agent.policy.model.parameters()).data.fill_(0.5)
        loaded = ding_like.load(agent.save("saved"), learning_rate=1e-12)
        assert same_weights(loaded, agent) and same_weights(ding_like.load(loaded.save("again")), agent)
        assert torch.allclose(next(loaded.learn(16).policy.model.parameters()), torch.tensor(0.5))


def test_save_replaces_an_earlier_save_and_nothing_else():
    agent = ppo().learn(16)
    agent.save("saved")
    assert ding_like.load(agent.learn(16).save("saved")).env_step == 32
    Path("saved/notes.txt").write_text("mine")
    Path("file").write_text("mine")
    for path, reason in (("saved", "notes.txt"), (agent.folder, "did not write"), ("file", "is a file")):
        before = contents(".")
        with pytest.raises(CheckpointError, match=reason):
            agent.save(path)
        assert contents(".") == before


def test_a_failed_save_keeps_the_earlier_one():
    agent = ppo().learn(16)
    agent.save("saved")
    before = contents(".")
    next(agent.policy.model.parameters()).data.fill_(np.nan)
    with pytest.raises(RuntimeError, match="not finite"):
        agent.save("saved")
    assert contents(".") == before


def test_the_last_policy_is_loaded_unless_the_best_is_asked_for():
    def first_is_best(ctx):
        ctx.eval_value += 1000 * (ctx.last_eval_iter == 0)

    agent = ppo().learn(32, first_is_best)
    assert same_weights(ding_like.load(agent.folder), agent) and not same_weights(agent.best, agent)
    assert same_weights(agent.best, ppo()) and same_weights(ding_like.load(agent.folder, best=True), ppo())
    assert same_weights(ding_like.load(agent.best.save("best")), ppo())
    with pytest.raises(CheckpointError, match="eval_env="):
        _ = ppo(Heater()).learn(8).best


def test_a_killed_run_is_finished_in_its_own_folder():
    def copy_as_a_kill_would_leave_it(ctx):
        if ctx.env_step == 24:
            shutil.copytree(agent.folder, "killed")

    agent = ppo(Heater(), overrides={"runtime.snapshot_seconds": 0})
    agent.learn(40, copy_as_a_kill_would_leave_it)
    loaded = ding_like.load("killed", Heater(), exp_name="killed")
    with pytest.raises(CheckpointError, match=r"Call learn\(\)"):
        loaded.predict(OBS)
    assert same_weights(loaded.learn(), agent) and loaded.folder.name == "killed"
    with pytest.raises(ConfigError, match="how much more"):
        loaded.learn()


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = DQN(4, 2, encoder_hidden_size_list=[4])

    def forward(self, obs):
        return self.inner(obs)


def test_a_model_of_your_own_is_given_again():
    settings = {key: value for key, value in TINY_DQN.items() if key != "net_arch"}
    agent = ding_like.DQN("CartPole-v1", model=(model := Own()), eval_episodes=1, **settings).learn(16).learn(16)
    assert agent.policy.model is model and agent.best.predict(np.zeros(4)) in (0, 1)
    with pytest.raises(CheckpointError, match="model="):
        ding_like.load(agent.save("saved"))
    assert same_weights(ding_like.load("saved", model=Own()).learn(8), agent.learn(8))


def test_the_wrappers_of_a_run_that_no_agent_saved_are_asked_about():
    agent = ppo(scaled).learn(16)
    with pytest.raises(ConfigError, match="faces="):
        ding_like.load(agent.folder).predict(OBS)
    assert ding_like.load(agent.folder, faces="raw").predict(OBS) == pytest.approx(10 + 10 * agent.predict(OBS))


def test_an_export_acts_as_predict_does():
    agent = ppo(scaled).learn(16)
    program = torch.export.load(agent.export("policy.pt2")).module()
    assert program({"obs": torch.from_numpy(OBS[None])})["action"][0].numpy() == pytest.approx(
        agent.predict(OBS), abs=1e-6
    )
    with pytest.raises(CheckpointError, match="force=True"):
        agent.export("policy.pt2")


def test_history_and_plot_show_the_logs():
    agent = ppo(info_keys={"cost": "sum"})
    assert agent.history["episode"] == {}
    episodes = agent.learn(32).history["episode"]
    assert (
        episodes["episode_length"].tolist() == [5] * 6 and ((episodes["cost"] >= 50) & (episodes["cost"] <= 100)).all()
    )
    figure = agent.plot("cost.svg", "cost")
    assert figure.axes[0].lines[0].get_ydata().tolist() == agent.history["eval"]["cost_mean"].tolist()
    assert "<svg" in Path("cost.svg").read_text()


def test_the_commands_take_a_saved_agent():
    agent = dqn().learn(16)
    agent.save("saved")
    assert json.loads(succeed("eval", "saved", "--json"))["return_mean"] == agent.evaluate().return_mean
    succeed("resume", "saved", "max_env_step=32")
    assert same_weights(ding_like.load("saved"), agent.learn(16))


def test_a_command_that_resumes_a_saved_agent_has_its_best_policy_to_beat():
    agent = ppo().learn(16)
    agent.save("saved")
    succeed("resume", "saved")
    assert same_weights(ding_like.load("saved/ckpt/eval.pth.tar"), agent.best)


@pytest.mark.parametrize("saved", [True, False])
def test_a_loaded_agent_does_not_train_without_its_middleware_unless_told_to(saved):
    def shape(ctx):
        ctx.trajectories.reward *= -1

    agent = ppo().use(shape, after="collector").learn(16)
    path = agent.save("saved") if saved else agent.folder
    with pytest.raises(RuntimeError, match=r"remove\('shape'\)"):
        ding_like.load(path, exp_name=str(path)).learn(16)
    with_it = ding_like.load(path).use(shape, after="collector").learn(16)
    without = ding_like.load(path).remove("shape").learn(16)
    assert same_weights(with_it, agent.learn(16)) and not same_weights(without, agent)


def test_a_run_in_the_default_folder_is_continued_in_a_copy_too():
    folder = ppo().learn(16).folder
    before = contents(folder)
    assert ding_like.load(folder).learn(16).folder != folder and contents(folder) == before


def test_a_newer_format_is_refused():
    file = ppo().save("saved") / "agent.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2}))
    with pytest.raises(CheckpointError, match="Upgrade"):
        ding_like.load("saved")


def test_an_agent_goes_on_from_what_it_loaded_after_the_file_was_replaced():
    agent = ppo(learning_rate=0.1).learn(16)
    loaded = ding_like.load(agent.save("saved"), learning_rate=1e-12)
    weights = [each.clone() for each in loaded.policy.model.parameters()]
    agent.learn(16).save("saved")
    assert not (loaded.save("again") / "snapshot").exists()
    torch.testing.assert_close(list(loaded.learn(16).policy.model.parameters()), weights)


def test_a_loaded_agent_that_saves_over_its_own_folder_still_continues_exactly():
    agent = ppo().learn(16)
    (loaded := ding_like.load(agent.save("saved"))).save("saved")
    assert same_weights(loaded.learn(16), agent.learn(16))


class Tariff(Heater):
    def __init__(self, prices):
        super().__init__(prices.sum())


def test_the_best_and_a_loaded_agent_have_the_arrays_of_the_env():
    agent = ppo(Tariff, env_kwargs={"prices": np.float32([1, 2])}, info_keys={"cost": "sum"}).learn(16)
    for other in (agent.best, ding_like.load(agent.save("saved"), Tariff)):
        assert 150 <= other.evaluate(episodes=1).cost_mean <= 300
    assert agent.best.learn(16).env_step == 16


def test_what_a_save_lacks_is_explained_in_the_terms_of_python(caplog):
    agent = ppo(Heater(2.0), eval_env=Heater(3.0)).learn(8)
    loaded = ding_like.load(agent.save("saved"))
    with pytest.raises(CheckpointError, match="training_state=False"):
        _ = ding_like.load(agent.save("small", training_state=False)).best
    with pytest.raises(ConfigError, match=r"evaluate\(make_env\)"):
        loaded.evaluate()
    assert caplog.text == ""
    agent.policy.requires_grad_(False)
    agent.save("saved")
    assert "neither optimisers nor replay buffer" in caplog.text
