"""Several nodes of a run in this one process, with no Ray between them."""

import contextlib
import copy
import ntpath
import os
import shutil
import tempfile
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.config.schema.runtime import Placement
from ding_like.data import DequeBuffer
from ding_like.distributed import chief_node, context_keys, learners, remote, session
from ding_like.distributed.launcher import _Driver
from ding_like.distributed.plan import Layout
from ding_like.distributed.request_handler import RequestHandler, WorkerInfo
from ding_like.distributed.roles import assign_roles, inferred_roles, require_each_to_run
from ding_like.distributed.weights import Weights
from ding_like.distributed.worker_node import WorkerExit, WorkerNode, pickled
from ding_like.envs import create_env_manager
from ding_like.framework import Middleware, OnlineRLContext, Role, task
from ding_like.framework import middleware as mw
from ding_like.framework.experiment import open_experiment
from ding_like.framework.task import Task
from ding_like.policy import DQNPolicy, PPOPolicy
from ding_like.reward_model import RndRewardModel
from ding_like.utils import PipelineError, set_pkg_seed
from ding_like.utils.router import router
from ding_like.utils.storage import save_file
from tests.distributed.test_without_ray import having, plain, reading
from tests.entry.support import TINY, TINY_PPO
from tests.paths import FIXTURES

LAYOUT = Layout(Placement(collectors=2))


def collector_node(build, stream=0, others=(), from_code=False):
    """`build(cfg, policy, envs)` gives the node's middleware, and `others` are those of the learner before them."""
    set_pkg_seed(0)
    cfg = load_config(TINY_PPO)
    policy, envs = PPOPolicy(cfg.policy), create_env_manager(cfg.env, "collector")
    envs.seed(7)
    link, own_task = WorkerNode(SimpleNamespace(layout=LAYOUT), 2 + stream, None), Task().start(ctx=OnlineRLContext())
    for middleware in (*others, *build(cfg, policy, envs)):
        own_task.use(middleware)
    link.keep_own(own_task, from_code)
    worker = RequestHandler(own_task, link)
    worker.begin(None, stream, None)
    return worker


def stock(*after):
    return lambda cfg, policy, envs: [mw.StepCollector(cfg, policy.collect_mode, envs), *after]


def exchange(worker, ctx):
    context_keys.apply(ctx, context_keys.joined([worker.collect(context_keys.for_workers(ctx))["keys"]]))


@contextlib.contextmanager
def as_node(link, node):
    router.join(link, node, LAYOUT.roles(node))
    try:
        yield
    finally:
        router.__init__()
        task.start().stop()


def test_a_users_own_collectors_do_not_play_alike():
    def build(cfg, policy, envs):
        policy.bind(envs.observation_space, envs.action_space)

        def collect(ctx):
            envs.launch()
            ctx.start, ctx.noise = envs.observations.copy(), policy.act_inputs(2)[0]

        collect.role, collect.policy = Role.COLLECTOR, policy
        return [collect]

    first, second = (collector_node(build, stream).collect({})["keys"] for stream in (0, 1))
    assert (first["start"] != second["start"]).all() and (first["noise"] != second["noise"]).all()


def test_a_state_with_empty_arrays_can_be_saved_after_it_has_crossed():
    state = {"reward": np.zeros(0, np.float32), "ids": np.zeros((0, 2), np.int64)}
    save_file("state.pt", "snapshot", 3, arrived := cloudpickle.loads(pickled(state)))
    np.testing.assert_array_equal(arrived["ids"], state["ids"], strict=True)


def test_a_key_that_a_collector_keeps_stays_with_the_learner_too():
    class Best(Middleware):
        def on_start(self, ctx):
            ctx.level = 1
            ctx.keep("level")

        def __call__(self, ctx):
            ctx.keep("best")
            ctx.best, ctx.seen = 3, ctx.level

    worker, ctx = collector_node(stock(Best())), OnlineRLContext()
    for level in (1, 2, 3):
        exchange(worker, ctx)
        assert (ctx.best, ctx.seen) == (3, level)
        ctx.level += 1
        ctx = ctx.renew()


def test_a_change_to_the_model_in_a_collector_is_refused_unless_its_role_says_so():
    def shrink(ctx):
        if ctx.total_step:
            next(worker.weights.policies[0].parameters()).data.mul_(0.9)

    worker = collector_node(stock(shrink))
    exchange(worker, OnlineRLContext())
    with pytest.raises(PipelineError, match=r"learner would never see that.*Role.COLLECTOR` to .*shrink"):
        exchange(worker, OnlineRLContext())

    shrink.role = Role.COLLECTOR
    worker = collector_node(stock(shrink))
    before = next(worker.weights.policies[0].parameters()).clone()
    for _ in range(3):
        exchange(worker, OnlineRLContext())
    torch.testing.assert_close(next(worker.weights.policies[0].parameters()), 0.81 * before)


def test_a_collector_names_the_policy_whose_normalisers_its_data_moves():
    other = mw.multistep_trainer(PPOPolicy(load_config(TINY_PPO).policy).learn_mode)
    assert collector_node(stock(), others=[other]).describe().actor == 1


def report(ctx):
    yield
    print(ctx.train_output)


def test_a_middleware_that_declares_or_holds_what_only_the_learner_has_runs_there():
    cfg, buffer = load_config(TINY, ["reward_model={}"]), DequeBuffer(10)
    rnd, evaluator, collector = RndRewardModel(cfg.reward_model), having(Role.EVALUATOR), having(Role.COLLECTOR)
    learner = [mw.trainer(cfg, rnd), mw.data_pusher(cfg, buffer)]
    holders = [lambda ctx: len(buffer), partial(lambda ctx, model: None, model=rnd)]
    for middleware in (reading("train_output"), reading("eval_value"), *holders):
        assert assign_roles([collector, plain, middleware, plain, *learner])[1:4] == ["collector", "learner", "learner"]
    roles = assign_roles([collector, evaluator, reading("eval_value"), reading("trajectories")])
    assert roles[2:] == ["evaluator", "learner"]
    assert assign_roles([collector, reading("train_output", role=Role.COLLECTOR)]) == ["collector", "collector"]


def test_only_a_stored_run_places_a_middleware_by_the_names_in_its_code():
    def steer(ctx):
        ctx.collect_kwargs["eps"] = 0

    def nested(ctx):
        return lambda: ctx.train_output  # 0.1.0 did not look inside.

    pipeline = [steer, plain, having(Role.COLLECTOR), nested, report, plain]
    assert "".join(role[0] for role in assign_roles(pipeline)) == "llcccc"
    assert "".join(role[0] for role in assign_roles(pipeline, from_code=True)) == "clccll"


def score_of(ctx):
    return getattr(ctx, "eval_value", None)


@pytest.mark.parametrize(
    ("middleware", "key"),
    [
        (report, "train_output"),
        (lambda ctx: score_of(ctx), "eval_value"),
        (lambda ctx: setattr(ctx, "train_data", 1), "train_data"),
    ],
)
def test_a_key_that_a_collector_never_sees_is_refused_there(middleware, key):
    worker = collector_node(stock(middleware))
    with pytest.raises(PipelineError, match=rf"uses ctx\.{key}, .* in each collector.*Role\.LEARNER"):
        exchange(worker, OnlineRLContext())
    assert type(worker.task.ctx) is OnlineRLContext


def test_those_keys_stay_open_to_a_middleware_with_a_role_or_of_a_stored_run_and_to_printing(capsys):
    def look(ctx):
        print(score_of(ctx))

    exchange(collector_node(stock(look), from_code=True), OnlineRLContext())
    look.role = Role.COLLECTOR
    exchange(collector_node(stock(look, lambda ctx: print(ctx))), OnlineRLContext())
    assert capsys.readouterr().out.startswith("-inf\n-inf\nOnlineRLContext(total_step=0")


def test_a_middleware_without_a_role_may_go_through_the_whole_context():
    def whole(ctx):
        assert all(hasattr(ctx, key) for key in vars(ctx))

    def copies(ctx):
        assert ctx.has_attr("train_output") and type(copy.copy(ctx)) is type(ctx.renew()) is OnlineRLContext

    exchange(collector_node(stock(whole, copies)), ctx := OnlineRLContext())
    assert ctx.env_step > 0


def test_nodes_that_disagree_on_a_middlewares_role_are_refused():
    collector, learner = having(Role.COLLECTOR), having(Role.LEARNER)

    def compare(on_learner, on_collector):
        nodes = (Role.LEARNER, on_learner), (Role.COLLECTOR, on_collector)
        require_each_to_run([(role, inferred_roles(pipeline, assign_roles(pipeline))) for role, pipeline in nodes])

    compare(*[[collector, plain, learner, plain]] * 2)
    compare([learner], [collector, plain])
    with pytest.raises(PipelineError, match="would run in each collector and the learner"):
        compare([plain, learner], [collector, plain])
    for pipelines in ([[collector, plain, learner], [collector]], [[learner], [plain, collector]]):
        with pytest.raises(PipelineError, match=r"plain \(line \d+\) would run nowhere"):
            compare(*pipelines)


class Silent:
    """A worker that only describes itself, as one with the chief's pipeline."""

    def __init__(self, *_):
        pass

    def ask(self, method):
        return WorkerInfo(
            has_middleware=True, inferred=router.link.inferred, spaces=[None], envs=[{}], rows=16, eval_freq=1
        )

    def answer_or_restart(self, ref, again):
        return ref


@pytest.fixture
def chief(monkeypatch):
    monkeypatch.setattr(chief_node, "Remote", Silent)
    link = chief_node.ChiefNode(SimpleNamespace(layout=LAYOUT, resumes=None), None, None)
    with as_node(link, 0):
        yield link


def arranged_by(chief, build, overrides=()):
    cfg = load_config(TINY, overrides)
    policy, buffer, own_task = DQNPolicy(cfg.policy), DequeBuffer(100), Task().start(ctx=OnlineRLContext())

    def stages():
        envs = create_env_manager(cfg.env, "collector")
        return [mw.StepCollector(cfg, policy.collect_mode, envs), mw.data_pusher(cfg, buffer)]

    for middleware in (mw.eps_greedy_handler(cfg), *build(stages)):
        own_task.use(middleware)
    chief.enter(own_task)
    return own_task


def test_a_script_without_ding_init_still_sets_its_rounds(chief):
    arranged = arranged_by(chief, lambda make: make(), ["runtime.free_running=true", "runtime.policy_lag=3"])
    (collectors,) = (fn for fn in arranged.chain.middleware if isinstance(fn, chief_node.RemoteCollectors))
    assert collectors.is_free and collectors.depth == 4


def test_two_collections_in_one_iteration_are_refused(chief):
    with pytest.raises(PipelineError, match="between two collectors"):
        arranged_by(chief, lambda make: make() + make())


def test_steering_the_collectors_from_the_learner_is_refused(chief):
    def steer(ctx):
        ctx.collect_kwargs["eps"] = 0

    arranged = arranged_by(chief, lambda make: [*make(), steer])
    with pytest.raises(PipelineError, match=r"steer uses ctx\.collect_kwargs.*Role\.COLLECTOR"):
        arranged.forward(arranged.chain.runnables[arranged.chain.middleware.index(steer)])


@pytest.mark.parametrize(("stored", "from_code"), [("collectors_v2", True), (None, False)])
def test_a_run_keeps_the_rule_of_placement_that_it_began_with(chief, stored, from_code):
    if stored:
        shutil.copytree(FIXTURES / stored, "run")
    source = "run/config.yaml" if stored else TINY
    cfg = load_config(source, ["exp_name=run", f"runtime.resume={bool(stored)}"])
    experiment = open_experiment(cfg)
    arranged = arranged_by(chief, lambda make: [(stages := make())[0], report, stages[1]])
    assert (report in arranged.chain.middleware) == from_code
    assert {worker.roles_from_code for worker in chief.workers.values()} == {from_code}
    experiment.save(OnlineRLContext(), [])
    assert (
        open_experiment(load_config("run/config.yaml", ["exp_name=run", "runtime.resume=true"])).roles_from_code
        == from_code
    )


@pytest.mark.parametrize(("from_code", "role"), [(False, Role.COLLECTOR), (True, Role.LEARNER)])
def test_a_worker_places_by_the_chiefs_rule(from_code, role):
    link = WorkerNode(SimpleNamespace(layout=LAYOUT), 2, None)
    for method in ("describe", "close"):
        link._requests.put((cloudpickle.dumps(remote.Request(method, {}, from_code)), None))
    with as_node(link, 2), pytest.raises(WorkerExit), task.start():
        task.use(having(Role.COLLECTOR)).use(report).run()
    assert list(cloudpickle.loads(link._answers.get_nowait()).inferred.values()) == [{role}]


def test_a_worker_with_no_middleware_answers_and_shows_its_listeners_error():
    link, failed = WorkerNode(SimpleNamespace(layout=LAYOUT), 1, None), threading.Event()
    for what in ("describe", "close"):
        link._requests.put((cloudpickle.dumps(remote.Request(what, {})), None))
    with as_node(link, 1):
        with pytest.raises(WorkerExit), task.start():
            task.run()
        assert not cloudpickle.loads(link._answers.get_nowait()).has_middleware

        link._requests.put((cloudpickle.dumps(remote.Request("describe", {})), None))
        with pytest.raises(ZeroDivisionError), task.start():
            task.on("news", lambda: 1 / 0)
            task.on("news", failed.set)
            link.receive_event(link.pack_event("news", (), {}), 0)
            failed.wait()
            task.run()


def test_another_learner_gets_the_chiefs_spaces_and_frozen_layers():
    cfg = load_config(TINY_PPO, ["policy.obs_norm=true"])
    ours, theirs, known = PPOPolicy(cfg.policy), PPOPolicy(cfg.policy), {}
    envs = create_env_manager(cfg.env, "collector")
    ours.bind(envs.observation_space, envs.action_space)
    for is_trained in (False, True):
        next(ours.parameters()).requires_grad_(is_trained)
        learners.apply_changes(theirs, learners.changes_to(ours, known))
        assert theirs.bound and next(theirs.parameters()).requires_grad == is_trained
        torch.testing.assert_close(theirs.model.state_dict(), ours.model.state_dict())


def test_companions_travel_with_the_weights():
    ours, theirs = (PPOPolicy(load_config(TINY_PPO).policy) for _ in range(2))
    for policy in (ours, theirs):
        policy.companions, policy.encoder = ("encoder",), torch.nn.Linear(2, 2)
    Weights([theirs], []).load(Weights([ours], []).export())
    np.testing.assert_array_equal(theirs.encoder.weight.data, ours.encoder.weight.data)


def test_an_interrupt_waits_for_a_busy_learner_to_save(monkeypatch):
    signals, polls = SimpleNamespace(received=None), []

    def fetch(ref):
        signals.received = 2
        return ref != "poll" or ([("result", cloudpickle.dumps("saved"))] if len(polls) > 20 else [])

    def wait(refs, timeout):
        polls.append(refs)
        return (refs, []) if refs == ["poll"] else ([], refs)

    monkeypatch.setattr(remote, "fetch", fetch)
    monkeypatch.setattr(remote.ray, "wait", wait)
    calls = {name: SimpleNamespace(remote=lambda *_, name=name: name) for name in ("start_chief", "poll", "interrupt")}
    assert _Driver(None, signals)._watch(SimpleNamespace(**calls)) == "saved"


def test_rays_sockets_fit_however_deep_the_temporary_folder(monkeypatch):
    (deep := Path("a" * 40).absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    with session.scratch_folder() as scratch:
        assert len(f"{scratch}/session_2026-01-01_00-00-00_000000_4194304/sockets/plasma_store") <= 103


def test_a_private_ray_finds_its_guard_in_a_windows_home_too(monkeypatch, tmp_path):
    homes = []
    monkeypatch.setenv("USERPROFILE", "mine")
    monkeypatch.setattr(session, "_private", [])
    monkeypatch.setattr(remote.ray, "init", lambda **_: homes.append(ntpath.expanduser("~")))
    session._start_private(tmp_path, cpus=1)
    assert Path(homes[0], "ray_bootstrap_config.yaml").is_file()
    assert os.environ["USERPROFILE"] == session._private[0]["USERPROFILE"] == "mine"
