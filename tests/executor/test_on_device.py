"""Rollouts and replay that stay on the device, on the GPU's stand-in, and on a GPU where there is one."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.envs import BatchedEnvManager, create_env_manager
from ding_like.executor import Executor, choice
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.cuda_graph import CudaGraphExecutor
from ding_like.framework import OnlineRLContext, task
from ding_like.framework.middleware import StepCollector, arguments
from ding_like.recipes import train
from ding_like.rollout import roll_out
from ding_like.rollout.fused import FusedRollout
from ding_like.utils import POLICY_REGISTRY, Batch, ConfigError, EnvError, set_pkg_seed
from ding_like.utils.tree import to_arrays
from dizoo.classic_control import BatchedCartPole, BatchedPendulum
from tests.compiled_configs import CONFIGS
from tests.executor.stand_ins import CapturedOnCpu, Regressor, needs_gpu

ENV_TYPES = {"dqn": "batched_cartpole", "ppo": "batched_cartpole", "sac": "batched_pendulum"}
CAPTURING = [CapturedOnCpu, pytest.param(CudaGraphExecutor, marks=needs_gpu)]


def batched(algorithm, *overrides):
    settings = ["env.env_id=null", f"env.type={ENV_TYPES[algorithm]}", "runtime.progress=false"]
    return load_config(CONFIGS[algorithm], [*settings, *overrides])


@pytest.fixture(params=CAPTURING)
def capturing(request, monkeypatch):
    """Makes runs capture their steps, and returns the overrides for that."""
    if request.param is CudaGraphExecutor:
        return ["policy.cuda=true"]
    monkeypatch.setattr(arguments, "choose_executor", lambda *_: CapturedOnCpu())
    monkeypatch.setattr(choice, "CudaGraphExecutor", CapturedOnCpu)
    return []


@pytest.mark.parametrize("executor", [*CAPTURING, pytest.param(CompiledExecutor, marks=pytest.mark.slow)])
@pytest.mark.parametrize("algorithm", CONFIGS)
def test_a_fused_rollout_records_what_the_plain_loop_does(algorithm, executor):
    cfg, rollouts = batched(algorithm, f"policy.cuda={executor is CudaGraphExecutor}"), []
    kwargs = {"eps": 0.5} if algorithm == "dqn" else {}
    for fused in (False, True):
        set_pkg_seed(0)
        policy, env = POLICY_REGISTRY.get(algorithm)(cfg.policy), create_env_manager(cfg.env, "collector")
        policy.bind(env.observation_space, env.action_space)
        env.env.max_episode_steps = 11
        env.seed(0)
        env.launch()
        if fused:
            policy.executor = executor()
            fusion = FusedRollout(policy, env)
        for _ in range(2):  # The second begins in mid-episode.
            if fused:
                rollout = fusion.collect(env, 16, kwargs)
            else:
                rollout = roll_out(
                    env, lambda obs, policy=policy: policy.explore(obs, **kwargs), 16, policy.data_spec.recorded
                )
        rollouts.append(rollout)
        env.close()
    plain, ours = rollouts
    assert list(policy.executor.is_compiled.values()) == [True]
    assert isinstance(ours.batch.arrays["obs"], torch.Tensor) == (
        algorithm == "ppo" and executor is not CompiledExecutor
    )
    assert list(ours.batch.keys()) == list(plain.batch.keys())
    for key, column in ours.batch.to_host().arrays.items():
        assert column.dtype == plain.batch.arrays[key].dtype
        np.testing.assert_allclose(column, plain.batch.arrays[key], atol=1e-4, err_msg=key)
    assert len(plain.endings) >= 2
    assert [(made, each.env, each.length) for made, each in ours.endings] == [
        (made, each.env, each.length) for made, each in plain.endings
    ]
    np.testing.assert_allclose(to_arrays(ours.last_obs), plain.last_obs, atol=1e-4)


class Summing(Regressor):
    def add(self, carry, x):
        output = self.update(x + carry["sum"].tanh())
        return output | {"carry": {"count": carry["count"] + 1, "sum": carry["sum"] + x}}


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_captured_scan_launches_a_few_graphs_and_gives_what_the_eager_loop_does(convert, monkeypatch):
    ours, executor, launches = Summing(torch.nn.Linear(3, 2)), CapturedOnCpu(), []
    reference, capture = copy.deepcopy(ours), executor.cuda.capture

    def counting(work):
        replay, results = capture(work)
        return lambda: (launches.append(len(results[0])), replay()), results

    monkeypatch.setattr(executor.cuda, "capture", counting)
    rng = np.random.default_rng(0)
    carry = {"sum": convert(np.ones((4, 3), np.float32)), "count": convert(np.zeros(2, np.int64))}
    for steps, spans in [(1, None), (133, [128, 4, 1]), (4, [4])]:
        launches.clear()
        rows = (convert(rng.standard_normal((steps, 4, 3), np.float32)),)
        found = executor.scan(ours, "add", rows, {}, True, carry)
        torch.testing.assert_close(found, Executor().scan(reference, "add", rows, {}, True, carry), atol=1e-5, rtol=0)
        assert spans in (None, launches) and found["carry"]["count"].tolist() == [steps] * 2
    torch.testing.assert_close(ours.state_dict(), reference.state_dict())


@pytest.mark.slow
def test_ppo_learns_from_rollouts_that_stay_on_the_device(capturing):
    settings = ["env.collector_env_num=64", "policy.collect.n_sample=512", "policy.learn.batch_size=100"]
    rates = ["policy.learn.learning_rate=3e-3", "policy.eval.evaluator.eval_freq=1e4", "env.n_evaluator_episode=4"]
    policy = train(batched("ppo", "exp_name=run", "max_env_step=2e4", *settings, *rates, *capturing))
    assert sorted(name.split()[0] for name, ran in policy.executor.is_compiled.items() if ran) == [
        "advantages",
        "roll",
        "update",
    ]
    assert json.loads(Path("run/result.json").read_text())["eval_value"] > 100  # Random actions get 22.


@pytest.mark.parametrize(
    "algorithm", [pytest.param(name, marks=[pytest.mark.slow] * (name != "ppo")) for name in CONFIGS]
)
def test_a_captured_run_resumes_exactly(algorithm, capturing):
    straight = train(batched(algorithm, "exp_name=straight", "max_env_step=256", *capturing))
    train(batched(algorithm, "exp_name=broken", "max_env_step=128", *capturing))
    resumed = train(batched(algorithm, "exp_name=broken", "max_env_step=256", "runtime.resume=true", *capturing))
    assert list(resumed.executor.is_compiled.values()) == [True] * (2 + resumed.data_spec.on_policy)
    for key, value in straight.state_dict().items():
        assert not isinstance(value, torch.Tensor) or torch.equal(value, resumed.state_dict()[key]), key


@pytest.mark.slow
def test_replay_on_the_device_trains_to_the_same_bits(monkeypatch, capturing):
    def weights(name):
        policy = train(load_config(CONFIGS["dqn"], [f"exp_name={name}", "runtime.progress=false", *capturing]))
        return torch.nn.utils.parameters_to_vector(policy.parameters()), str(policy.executor.is_compiled)

    on_device, signature = weights("device")
    monkeypatch.setattr(DequeBuffer, "mirror_on", lambda self, device: None)
    on_host, host_signature = weights("host")
    assert "torch.float32" in signature and "torch.float32" not in host_signature
    assert torch.equal(on_device, on_host)


def test_the_device_copy_follows_wraps_edits_and_clearing():
    plain, mirrored, pushed = DequeBuffer(7), DequeBuffer(7), 0
    mirrored.mirror_on(torch.device("cpu"))
    for action in [3, 3, 3, "edit", 1, 20, (5, 5), "clear", 2]:
        for count in () if isinstance(action, str) else np.atleast_1d(action):
            steps = np.arange(pushed, pushed := pushed + count, dtype=np.float32)
            for buffer in (plain, mirrored):
                buffer.push(Batch(obs={"x": steps}, next_obs={"x": steps + 1}, reward=steps, done=steps < 0))
        for buffer in (plain, mirrored):
            if action == "edit":
                item = buffer[0]
                item.data.obs = {"x": np.float32(-5)}
                assert buffer.update(item.index, item.data)
            elif action == "clear":
                buffer.clear()
        if len(plain):
            expected, found = (buffer.draw(200, np.random.default_rng(0), nstep=2) for buffer in (plain, mirrored))
            assert all(isinstance(found.arrays[key]["x"], torch.Tensor) for key in ("obs", "next_obs"))
            for key in ("obs", "next_obs"):
                assert found[key].x.tolist() == expected[key].x.tolist()


def test_rows_of_a_batch_on_the_device_still_write_through():
    batch = Batch.wrap({"reward": torch.zeros(3), "terminated": np.zeros(3, bool)})
    batch.reward += 1
    for row in batch:
        row.reward += 1
    assert batch.reward.tolist() == [2, 2, 2]


class Breaks(BatchedCartPole):
    def transition(self, state, action, noise):
        if not torch.allclose(state, 0 * state, atol=0.8):
            raise RuntimeError("too far")
        return super().transition(state, action, noise)


def test_an_env_that_cannot_be_traced_runs_eagerly_and_is_blamed_for_its_errors(capturing, caplog):
    with pytest.raises(EnvError, match=r"batched env.*too far"):
        train(load_config(CONFIGS["ppo"], [f"env.env_id={__name__}:Breaks", "env.n_evaluator_episode=0", *capturing]))
    assert "Running eagerly" in caplog.text


def test_each_collector_runs_its_own_env_and_follows_a_curriculum(capturing):
    cfg, envs, gravities = batched("sac", *capturing), [BatchedPendulum(10.0), BatchedPendulum(2.0)], []

    def measure(ctx):
        rows = ctx.trajectories[0]  # The spin gains 0.05 * (1.5 g sin + 3 * torque), and the torque is 2 * action.
        gravities.append(
            round(float(((rows.next_obs[2] - rows.obs[2]) / 0.05 - 6 * rows.action[0]) / (1.5 * rows.obs[1])))
        )

    with task.start(ctx=OnlineRLContext()):
        policy = POLICY_REGISTRY.get("sac")(cfg.policy)
        for env in envs:
            task.use(StepCollector(cfg, policy.collect_mode, BatchedEnvManager(env, 2))).use(measure)
        task.use(lambda ctx: setattr(envs[0], "g", envs[0].g - 3))
        task.run(max_step=2)
    assert gravities == [10, 2, 7, 2]


def test_a_layer_replaced_after_building_is_refused():
    policy = POLICY_REGISTRY.get("dqn")(batched("dqn").policy)
    policy.model.head[-1] = torch.nn.Linear(32, 2)
    with pytest.raises(ConfigError, match=r"head\.2\.weight was added, replaced or unfrozen"):
        policy.run_update({})


@pytest.mark.slow
def test_fused_kernels_update_the_owner_as_eager_steps_do():
    ours, executor = Regressor(torch.nn.Linear(3, 2)), CapturedOnCpu(fused=True)
    reference, rows = copy.deepcopy(ours), (np.ones((4, 3), np.float32),)
    for _ in range(3):
        executor.run(ours, "update", rows, {}, training=True)
        Executor().run(reference, "update", rows, {}, training=True)
    assert list(executor.is_compiled.values()) == [True]
    torch.testing.assert_close(ours.state_dict(), reference.state_dict())


@needs_gpu
def test_fused_kernels_resume_exactly():
    def run(*overrides):
        return train(load_config(CONFIGS["sac"], ["policy.cuda=true", "runtime.executor=compiled", *overrides]))

    straight = run("exp_name=straight", "max_env_step=256")
    run("exp_name=broken", "max_env_step=128")
    resumed = run("exp_name=broken", "max_env_step=256", "runtime.resume=true", "runtime.executor=cuda_graph")
    assert resumed.executor.fused and list(resumed.executor.is_compiled.values()) == [True, True]
    assert all(map(torch.equal, straight.parameters(), resumed.parameters()))
