"""A user's middleware, model and algorithm."""

from pydantic import Field

from ding_like.framework import Middleware, Role
from ding_like.model import DQN
from ding_like.policy import DQNPolicy


def bonus(ctx):
    ctx.bonus = ctx.trajectories.reward.mean()


class Audit(Middleware):
    role = Role.EVALUATOR
    reads = ("train_data",)
    writes = ("audit",)

    def __init__(self, policy=None):
        print("building")

    def __call__(self, ctx):
        raise AssertionError("show must not run a middleware")


class Wider(DQN):
    def __init__(self, obs_shape, action_shape, dueling=False, channels=3):
        super().__init__(obs_shape, action_shape, dueling=dueling)


class PatientConfig(DQNPolicy.Config):
    nstep: int = 4
    patience: int = 7
    """Updates to wait,
    at most."""
    haste: float = Field(0.5, description="A share of the waiting.")


class Patient(DQNPolicy):
    Config = PatientConfig
