import pytest

from ding_like.data import DequeBuffer
from ding_like.framework import Context, Middleware, OnlineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.utils import Batch, PipelineError
from tests.framework.support import Watch, collecting, config, counters, policy_for, run


def declaring(name, **declarations):
    return type(name, (Middleware,), {"__call__": lambda self, ctx: None, **declarations})()


def pipeline(names, kind="dqn", buffer=None):
    cfg, buffer = config(kind=kind), DequeBuffer(100) if buffer is None else buffer
    policy = policy_for(cfg)
    makers = {
        "eps": lambda: stock.eps_greedy_handler(cfg),
        "collect": lambda: collecting(cfg, policy, counters())[-1],
        "push": lambda: stock.data_pusher(cfg, buffer),
        "learn": lambda: stock.OffPolicyLearner(cfg, policy.learn_mode, buffer),
        "gae": lambda: stock.gae_estimator(cfg, policy.collect_mode),
        "train": lambda: stock.multistep_trainer(policy.learn_mode),
        "bonus": lambda: declaring("Bonus", reads=("trajectories",)),
        "plain": lambda: lambda ctx: None,
    }
    return [makers[name]() for name in names.split()]


@pytest.mark.parametrize(
    ("kind", "names", "message"),
    [
        ("dqn", "learn", "OffPolicyLearner reads 'replay'.*a collector and data_pusher"),
        ("dqn", "push learn", "data_pusher reads 'trajectories'.*StepCollector"),
        ("dqn", "collect push learn", "Put eps_greedy_handler before"),
        ("dqn", "collect eps push", "Put it after eps_greedy_handler"),
        ("dqn", "eps collect learn push", "Put it after data_pusher"),
        ("dqn", "eps collect push bonus", "Bonus reads 'trajectories'.*Put it before data_pusher"),
        ("dqn", "plain eps collect push bonus", "Put it before data_pusher"),
        ("ppo", "collect train", "multistep_trainer reads 'train_data'.*gae_estimator"),
        ("ppo", "plain collect train gae", "Put it after gae_estimator"),
    ],
)
def test_a_wrong_order_is_refused_before_the_first_step(kind, names, message):
    first = Watch(lambda ctx: None)
    with pytest.raises(PipelineError, match=message):
        run(first, *pipeline(names, kind))
    assert first.seen == []


def test_a_plain_function_may_write_anything():
    def supply(ctx):
        ctx.trajectories = Batch(reward=[1, 2])

    buffer = DequeBuffer(100)
    run(supply, *pipeline("push", buffer=buffer))
    assert len(buffer) == 2
    with pytest.raises(PipelineError, match="neither trajectories nor episodes"):
        run(*pipeline("plain push"))


def test_a_filled_buffer_needs_no_collector():
    buffer = DequeBuffer(100)
    run(*pipeline("eps collect push", buffer=buffer))
    assert run(*pipeline("learn", buffer=buffer), max_step=2).train_iter == 2


def test_a_misspelt_key_gets_the_nearest_name():
    with pytest.raises(PipelineError, match="Did you mean 'bonus'"):
        run(declaring("Writer", writes="bonus"), declaring("Reader", reads="bonsu"))


def test_a_second_half_may_read_what_comes_later_and_a_kept_key_needs_no_writer():
    class Late(Middleware):
        reads = ("bonus", "given")

        def __call__(self, ctx):
            yield
            ctx.ran = True

    ctx = OnlineRLContext()
    ctx.keep("given")
    assert run(Late(), declaring("Writer", writes=("bonus",)), ctx=ctx).ran


def test_groups_are_checked_inside():
    writer, reader = declaring("Writer", writes=("bonus",)), declaring("Reader", reads=("bonus",))
    with pytest.raises(PipelineError, match="Put it after Writer"):
        run(task.serial(reader, writer))
    with pytest.raises(PipelineError, match="Writer writes it in parallel"):
        run(task.parallel(writer, reader))


def test_the_wrong_kind_of_context_is_named():
    with pytest.raises(PipelineError, match=r"Context lacks.*OnlineRLContext\(\)"):
        run(*pipeline("eps collect"), ctx=Context())


@pytest.mark.parametrize("data", [0, {}, {"count": 1}])
def test_data_in_place_of_a_declaration_is_refused(data):
    ding_init(config())
    with pytest.raises(PipelineError, match=r"Mine\.state is a .*tuple of names"):
        run(declaring("Mine", state=data))


def test_a_collection_that_the_next_would_replace_is_refused():
    with pytest.raises(PipelineError, match="would replace the 'trajectories'"):
        run(*pipeline("eps collect collect push learn"))
    buffer = DequeBuffer(100)
    assert run(*pipeline("eps collect push collect push learn", buffer=buffer)).env_step == len(buffer) == 8


def test_a_second_evaluator_is_refused_unless_one_is_off():
    def evaluator(*overrides):
        cfg = config(*overrides)
        return stock.interaction_evaluator(cfg, policy_for(cfg).eval_mode, counters({"length": 3}))

    with pytest.raises(PipelineError, match="one would hide the other"):
        run(evaluator(), evaluator())
    assert run(evaluator("env.n_evaluator_episode=0"), evaluator()).eval_value == 3
