import functools
import re
import threading

import pytest

from ding_like.framework import Context, Middleware, OnlineRLContext, Task, VoidMiddleware, task
from ding_like.framework.middleware import eps_greedy_masker, online_logger, termination_checker
from ding_like.framework.wrapper import StepTimer
from ding_like.utils import PipelineError
from tests.framework.support import Watch, crash_at, run


def two_halves(log, name):
    def middleware(ctx):
        log.append(name)
        yield
        log.append(f"rest of {name}")

    return middleware


def plain(log, name):
    return lambda ctx: log.append(name)


def test_second_halves_run_last_first_and_an_early_return_has_none():
    def returns_early(ctx):
        if ctx.total_step == 0:
            return
        yield
        log.append("never")

    log = []
    run(two_halves(log, "a"), returns_early, two_halves(log, "b"), plain(log, "c"))
    assert log == ["a", "b", "c", "rest of b", "rest of a"]


def test_start_clears_everything_and_the_context_outlives_the_block():
    log, ctx = [], OnlineRLContext()
    assert task.start(labels=["old"]).use(plain(log, "old")).use_wrapper(lambda fn: plain(log, "wrapper")) is task
    task.add_role("learner")
    task.on("event", log.append)
    task.finish = True
    with task.start(ctx=ctx) as started:
        assert (started, task.running, task.finish, task.roles) == (task, True, False, set())
        assert task.labels == {"standalone"}
        task.emit("event", "listener")
        task.use(plain(log, "new")).run(1)
    assert (log, task.running) == (["new"], False)
    assert task.ctx is ctx
    assert type(task.start().ctx) is Context


def test_a_void_is_dropped_and_an_empty_task_returns_at_once():
    assert isinstance(task.void(), VoidMiddleware)
    assert run(task.void(), max_step=5).total_step == 0


def test_finish_lets_the_iteration_end_and_the_last_context_stays():
    def stop(ctx):
        ctx.mark = ctx.total_step
        task.finish = ctx.total_step == 1

    log, later = [], Watch(lambda ctx: task.finish)
    ctx = run(two_halves(log, "a"), stop, later, max_step=9)
    assert (later.seen, log) == ([False, True], ["a", "rest of a"] * 2)
    assert (ctx.total_step, ctx.mark, ctx.stop_reason) == (1, 1, "finish")


def test_a_stop_reason_sets_finish():
    later = Watch(lambda ctx: task.finish)
    ctx = run(lambda ctx: setattr(ctx, "stop_reason", "bored"), later, max_step=9)
    assert (later.seen, ctx.stop_reason) == ([True], "bored")


def test_the_middleware_of_the_last_iteration_see_finish():
    watch = Watch(lambda ctx: task.finish)
    assert run(watch, max_step=3).stop_reason == "max_step"
    assert watch.seen == [False, False, True]


def test_a_second_run_goes_on_from_the_first():
    watch = Watch(lambda ctx: ctx.total_step)
    with task.start():
        task.use(watch)
        for max_step in (2, 0, 3):
            task.run(max_step)
    assert watch.seen == [0, 1, 2, 3, 4]


def test_stop_from_a_middleware_ends_the_run_after_the_iteration():
    later = Watch(lambda ctx: ctx.total_step)
    ctx = run(lambda ctx: task.stop(), later, max_step=9)
    assert (later.seen, ctx.total_step, ctx.stop_reason) == ([0], 0, "finish")


@pytest.mark.parametrize("method", ["start", "run"])
def test_a_pipeline_inside_a_middleware_needs_its_own_task(method):
    with pytest.raises(PipelineError, match=r"its own Task\(\)"):
        run(lambda ctx: getattr(task, method)())


def test_a_score_lasts_one_iteration_and_counters_carry_over():
    def evaluate(ctx):
        ctx.env_step += 3
        if ctx.total_step == 0:
            ctx.eval_value = 5.0

    watch = Watch(lambda ctx: (ctx.eval_value, ctx.env_step))
    run(evaluate, watch, max_step=2)
    assert watch.seen == [(5.0, 3), (float("-inf"), 6)]


def test_a_second_yield_is_refused():
    def twice(ctx):
        yield
        yield

    with pytest.raises(PipelineError, match="twice yields a second time"):
        run(twice)


async def coroutine(ctx):
    pass


@pytest.mark.parametrize(
    "factory",
    [
        termination_checker,
        online_logger,
        lambda first, second: None,
        lambda cfg: cfg.policy,
        lambda limit=None: lambda ctx: None,
        lambda limit=None: functools.partial(print),
        lambda limit=None: eps_greedy_masker(),
    ],
)
def test_a_factory_that_was_not_called_is_refused(factory):
    with pytest.raises(PipelineError, match=r"task\.use\(\S+\(\.\.\.\)\)"):
        run(factory)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: task.use(None), TypeError, "NoneType"),
        (lambda: task.serial(print, 3), TypeError, "int"),
        (lambda: task.use(coroutine), PipelineError, "async"),
        (lambda: task.start(async_mode=True), PipelineError, "task.parallel.*Ray"),
        (lambda: task.start(ctx=OnlineRLContext), PipelineError, r"OnlineRLContext\(\)"),
        (lambda: task.use(Middleware()).run(1), PipelineError, "must define __call__"),
        (lambda: task.use_wrapper(lambda fn: None).use(print), PipelineError, "must return a middleware"),
        (lambda: StepTimer(0), PipelineError, "print_per_step"),
    ],
)
def test_misuse_is_named(misuse, error, message):
    with task.start(), pytest.raises(error, match=message):
        misuse()


def test_wrappers_decorate_past_and_future_middleware():
    def bracket(fn):
        def wrapped(ctx):
            log.append("(")
            return fn(ctx)

        return wrapped

    log = []
    with task.start():
        task.use(two_halves(log, "a")).use_wrapper(bracket).use(plain(log, "b")).run(1)
    assert log == ["(", "a", "(", "b", "rest of a"]


def test_a_wrapper_that_drops_a_generator_is_refused():
    def careless(fn):
        def wrapped(ctx):
            fn(ctx)

        return wrapped

    with task.start(), pytest.raises(PipelineError, match="Return the result"):
        task.use_wrapper(careless).use(two_halves([], "a")).run(1)


def test_the_step_timer_prints_each_middleware_and_keeps_the_order(capsys):
    log = []
    with task.start():
        task.use_wrapper(StepTimer(print_per_step=2)).use(two_halves(log, "a")).use(plain(log, "b")).run(3)
    assert log == ["a", "b", "rest of a"] * 3
    names = re.findall(r"(\S+): [\d.]+ ms, mean [\d.]+ ms", capsys.readouterr().out)
    assert names == ["<lambda>", "middleware"] * 2  # Iterations 0 and 2.


@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (0, ["a", "outer", "b", "rest of a"]),
        (1, ["a", "rest of a", "outer", "b"]),
        (2, ["a", "rest of a", "outer", "b"]),
    ],
)
def test_a_wrapped_second_half_runs_once_when_called_or_else_at_the_end(calls, expected, lock):
    def outer(ctx):
        backward = task.wrap(two_halves(log, "a"), lock)(ctx)
        for _ in range(calls):
            backward()
        log.append("outer")

    log = []
    run(outer, plain(log, "b"))
    assert log == expected


def test_backward_of_a_plain_function_does_nothing():
    log = []
    run(lambda ctx: task.wrap(plain(log, "a"))(ctx)())
    assert log == ["a"]


def test_an_iteration_by_hand():
    log, other = [], Context(total_step=7)
    with task.start():
        task.forward(two_halves(log, "a"))
        task.forward(lambda ctx: log.append(ctx.total_step), other)
        task.backward()
        assert task.sync().renew().ctx.total_step == 1
    assert log == ["a", 7, "rest of a"]


def test_serial_runs_in_order():
    log = []
    run(task.serial(two_halves(log, "a"), task.void(), two_halves(log, "b")), plain(log, "c"))
    assert log == ["a", "b", "c", "rest of b", "rest of a"]


def test_parallel_runs_together_and_waits():
    def branch(name):
        def middleware(ctx):
            barrier.wait(timeout=10)  # Breaks unless both are running.
            setattr(ctx, name, True)
            yield
            log.append(name)

        return middleware

    barrier, log = threading.Barrier(2), []
    run(task.parallel(branch("a"), branch("b")), lambda ctx: log.append(ctx.a and ctx.b))
    assert log == [True, "b", "a"]


def test_an_error_in_a_parallel_branch_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run(task.parallel(crash_at(0), plain([], "a")))


@pytest.mark.parametrize("fuse", [lambda fn: fn, task.serial])
def test_a_lock_is_held_in_both_halves_and_free_between(fuse):
    def guarded(ctx):
        held.append(lock.locked())
        yield
        held.append(lock.locked())

    lock, held = threading.Lock(), []
    with task.start():
        task.use(fuse(guarded), lock=lock).use(lambda ctx: held.append(lock.locked())).run(1)
    assert held == [True, False, True]


def test_the_task_wide_lock_keeps_parallel_branches_apart():
    def meet(ctx):
        try:
            barrier.wait(timeout=0.1)
        except threading.BrokenBarrierError:
            alone.append(True)

    barrier, alone = threading.Barrier(2), []
    with task.start():
        task.use(task.parallel(task.wrap(meet, lock=True), task.wrap(meet, lock=True))).run(1)
    assert alone == [True, True]


def test_roles():
    with task.start():
        assert list(task.role) == ["learner", "collector", "evaluator", "fetcher"]
        assert all(map(task.has_role, task.role))
        task.add_role(task.role.LEARNER)
        assert (task.roles, task.has_role("learner"), task.has_role(task.role.COLLECTOR)) == ({"learner"}, True, False)


def test_labels_and_the_router_of_one_process():
    router = Task().router
    assert (router.is_active, router.node_id, router.labels) == (False, None, set())
    with task.start(labels={"gpu.0"}):
        assert task.labels == {"standalone", "gpu.0"}
        assert [task.match_labels(each) for each in ("gpu.*", ["x", "stand*"], "node.*")] == [True, True, False]
