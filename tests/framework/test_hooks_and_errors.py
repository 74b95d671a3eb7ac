import functools
import gc
import signal
import weakref
from pathlib import Path

import pytest

from ding_like.framework import Middleware, OnlineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.framework.wrapper import StepTimer
from ding_like.utils import EnvError
from tests.framework.support import collecting, config, counters, crash_at, events, policy_for, result, rows, run, train


class Hooked(Middleware):
    def __init__(self):
        self.log = []

    def __call__(self, ctx):
        self.log.append("first")
        yield
        self.log.append("second")

    def on_start(self, ctx):
        self.log.append("start")

    def on_iteration_end(self, ctx):
        self.log.append("end")

    def on_finish(self, ctx):
        self.log.append(ctx.stop_reason)

    def on_close(self):
        self.log.append("close")


class Holder:
    def __init__(self, inner):
        self.parts = {"inner": inner}

    def __call__(self, ctx):
        yield from self.parts["inner"](ctx)


def closing_over(inner):
    return lambda ctx: inner(ctx)


@pytest.mark.parametrize(
    "hold",
    [
        lambda inner: inner,
        task.serial,
        task.wrap,
        Holder,
        closing_over,
        lambda inner: closing_over(closing_over(inner)),
        lambda inner: inner.__call__,
        lambda inner: functools.partial(lambda ctx, part: part(ctx), part=inner),
        lambda inner: lambda ctx, part=inner: part(ctx),
    ],
)
def test_hooks_run_once_and_in_order_however_the_middleware_is_held(hold):
    hooked = Hooked()
    run(hold(hooked), max_step=2)
    assert hooked.log == ["start", *["first", "second", "end"] * 2, "max_step", "close"]


def test_an_error_skips_on_finish_but_not_on_close():
    hooked = Hooked()
    with pytest.raises(ZeroDivisionError):
        run(hooked, crash_at(0))
    assert hooked.log == ["start", "first", "close"]


@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize("timed", [False, True])
def test_an_error_reaches_each_generator_last_first_and_none_swallows_it(lock, timed):
    def catching(name):
        def middleware(ctx):
            try:
                yield
            except ZeroDivisionError:
                caught.append(name)

        return middleware

    caught = []
    with task.start(), pytest.raises(ZeroDivisionError):
        if timed:
            task.use_wrapper(StepTimer())
        task.use(catching("a"), lock).use(catching("b"), lock).use(crash_at(0)).run(1)
    assert caught == ["b", "a"]


def test_an_error_in_a_second_half_reaches_earlier_generators_which_may_replace_it():
    def translating(ctx):
        try:
            yield
        except ZeroDivisionError as error:
            raise ValueError("translated") from error

    def failing_late(ctx):
        yield
        raise ZeroDivisionError

    with pytest.raises(ValueError, match="translated") as raised:
        run(translating, failing_late)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_failing_cleanup_hides_neither_the_error_nor_other_cleanups():
    class Stuck(Hooked):
        def on_close(self):
            raise OSError("stuck")

    first, last = Hooked(), Hooked()
    with pytest.raises(ZeroDivisionError) as raised:
        run(first, Stuck(), last, crash_at(0))
    assert "stuck" in raised.value.__notes__[0]
    assert first.log[-1] == last.log[-1] == "close"


def test_an_error_closes_the_envs_and_flushes_the_logs_even_without_a_with_block():
    cfg, training, testing = config(), counters(), counters()
    ding_init(cfg)
    policy = policy_for(cfg)
    task.start(ctx=OnlineRLContext())
    evaluator = stock.interaction_evaluator(cfg, policy.eval_mode, testing)
    for middleware in (evaluator, *collecting(cfg, policy, training), stock.online_logger(), crash_at(2)):
        task.use(middleware)
    with pytest.raises(ZeroDivisionError):
        task.run()
    assert (training.env_ref.closes, testing.env_ref.closes) == (1, 1)
    # Two whole iterations of 4 steps, with episodes of 3.
    assert [(row["kind"], row["env_step"]) for row in rows()] == [("eval", 0), ("episode", 3), ("episode", 6)]
    assert [event.value for event in events().Scalars("basic/eval_episode_return_mean")] == [3]


def test_a_nan_reward_stops_the_run_before_any_update():
    cfg = config(
        *("env.kwargs={fault: nan_reward, at: 7}", "env.n_evaluator_episode=0", "policy.collect.n_sample=8"),
        env_id="tests.envs.toy_envs:FaultyEnv",
    )
    with pytest.raises(EnvError, match=r"(?is)env 0.*reward"):
        train(cfg)
    assert task.ctx.train_iter == 0
    assert not Path("run/ckpt/final.pth.tar").exists()


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_lets_the_iteration_end_and_saves(number, error):
    def send(ctx):
        if ctx.total_step == 1:
            signal.raise_signal(number)

    handler = signal.getsignal(number)
    with pytest.raises(error):
        train(config(), send)
    assert [result()[key] for key in ("stop_reason", "env_step", "train_iter")] == ["interrupted", 8, 2]
    assert Path("run/ckpt/final.pth.tar").exists()
    assert signal.getsignal(number) is handler


def test_a_second_interrupt_stops_at_once():
    def send_twice(ctx):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    hooked = Hooked()
    with pytest.raises(KeyboardInterrupt):
        run(send_twice, hooked)
    assert hooked.log == ["start", "close"]


def test_a_stopped_task_lets_go_of_its_middleware():
    class Hooked(Middleware):
        def __call__(self, ctx):
            pass

        def on_iteration_end(self, ctx):
            pass

    with task.start():
        task.use(middleware := Hooked()).run(max_step=2)
    reference = weakref.ref(middleware)
    del middleware
    gc.collect()
    assert reference() is None
