import copy
import os
import pickle
import signal

from torch import nn

from ding_like.framework import Middleware
from ding_like.framework.experiment import current_experiment

seen = []


class Bonus(Middleware):
    reads = ("trajectories",)
    state = ("calls",)

    def __init__(self, amount: float = 1.0):
        self.amount, self.calls = amount, 0

    def __call__(self, ctx):
        self.calls += 1
        ctx.trajectories.reward += self.amount
        ctx.info_for_logging["calls"] = self.calls


class CountsUpdates(Middleware):
    reads = ("train_iter",)

    def __call__(self, ctx):
        seen.append(ctx.train_iter)


class UndeclaredBonus:
    def __init__(self, amount=1.0):
        self.amount = amount

    def __call__(self, ctx):
        for row in ctx.trajectories:
            row.reward += self.amount


def bonus(ctx, amount=1.0):
    ctx.trajectories.reward += amount


def bonus_in_halves(ctx, amount=1.0):
    ctx.trajectories.reward += amount
    before = ctx.train_iter
    yield
    seen.append(ctx.train_iter - before)


def guarded_bonus(ctx):
    if ctx.trajectories is not None:
        bonus(ctx)


def guarded_episodes(context):
    for episode in context.episodes or ():
        episode.reward += 1


class GuardedNetwork(nn.Module):
    def forward(self, ctx):
        if ctx.trajectories is not None:
            bonus(ctx)


def bonus_through_a_helper(ctx):
    guarded_bonus(ctx)


def late_bonus(ctx):
    yield
    guarded_bonus(ctx)


def either_form(ctx):
    seen.append(len(ctx.episodes or ctx.trajectories))


def whole_context(ctx):
    seen.append((repr(ctx).partition("(")[0], type(copy.copy(ctx)), type(pickle.loads(pickle.dumps(ctx)))))


class Rescale:
    state = ("episodes",)

    def __init__(self):
        self.episodes = 0  # Named like a key of the context, which this never reads.

    def __call__(self, ctx):
        if ctx.train_data is None:
            return
        ctx.train_data.reward *= 1000
        ctx.info_for_logging["batches"] = self.episodes = self.episodes + 1


def batch_afterwards(ctx):
    yield
    ctx.info_for_logging["rows"] = len(ctx.train_data)


def make_bonus(amount: float):
    return lambda ctx: bonus(ctx, amount)


ready_made = Bonus(2.5)


def note(ctx, label):
    seen.append((label, ctx.env_step, vars(ctx)["trajectories"] is not None, ctx.train_iter))


def look_around(ctx, cfg, policy, buffer):
    seen.append((cfg.seed, type(policy).__name__, len(buffer)))


def make_consumer(queue):
    queue.clear()
    return lambda ctx: None


def fail(ctx, at=0):
    if ctx.env_step >= at:
        raise KeyError("my own bug")


def not_a_middleware():
    pass


class Choosy:
    def __init__(self):
        raise OSError("no such table")


def interrupt(ctx, cfg):
    """Send the signal that the variable STOP_WITH names, once STOP_AT env steps are made."""
    if "STOP_WITH" not in os.environ or ctx.env_step < int(os.environ["STOP_AT"]):
        return
    number = signal.Signals[os.environ["STOP_WITH"]]
    if number != signal.SIGKILL:
        os.killpg(os.getpid(), number)  # As a terminal does, so workers get it too.
        return
    # Let the run go on past its last snapshot, so that the resume has work and log rows to undo.
    cfg.runtime.snapshot_seconds = 1e9
    if ctx.env_step >= int(os.environ["STOP_AT"]) + 200:
        current_experiment("interrupt").metrics.flush()
        os.kill(os.getpid(), number)
