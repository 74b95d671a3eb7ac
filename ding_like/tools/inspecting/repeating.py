"""Whether an env plays the same again: from its seed, and from a snapshot."""

import copy
from collections.abc import Sequence

from ding_like.config.tree import CompleteConfig
from ding_like.framework import OnlineRLContext
from ding_like.framework.state import RunState
from ding_like.tools.inspecting.findings import Finding
from ding_like.tools.inspecting.player import Player, playing
from ding_like.utils.errors import CheckpointError, EnvError
from ding_like.utils.storage import pack, unpack

Traces = Sequence[tuple[bytes, bytes]]

_OWN_GENERATOR = (
    "Call super().reset(seed=seed), and draw only from self.np_random: not from np.random, random, torch or the clock."
)
_OWN_STATE = "Give the env state_dict() and load_state_dict(state), with all that changes, also between episodes."


def check_seeding(cfg: CompleteConfig, traces: Traces) -> Finding:
    """Play new envs with the seeds and actions that gave `traces`, which begin with the first reset."""
    with playing(cfg, global_seed=2) as second:
        difference = (0, True) if second.trace() != traces[0] else _first_difference(second, traces[1:])
    if difference is None:
        return Finding("seeding", "ok", f"The same seeds and actions gave the same {len(traces) - 1:,} steps.")
    step, in_reset = difference
    if in_reset:
        message = "Two resets with the same seed gave different observations."
    else:
        message = f"With the same seeds and actions, two runs diverged at step {step:,}."
    return Finding("seeding", "fault", f"{message} So a seed does not decide an episode.", _OWN_GENERATOR)


def _first_difference(player: Player, traces: Traces) -> tuple[int, bool] | None:
    """Return the first step that differs, from 1, and whether only the reset after it does."""
    for number, expected in enumerate(traces, 1):
        if (found := player.trace(player.step())) != expected:
            return number, found[0] == expected[0]
    return None


class ResumeTrial:
    """Takes a run's snapshot of `player`, and notes how the unbroken envs go on for `steps` steps."""

    def __init__(self, player: Player, steps: int) -> None:
        for _ in range(min(steps, 3)):  # An episode that has just begun is restored by its seed alone.
            if player.envs.episode_steps.min() < 3:
                player.step()
        self._refusal: str | None = None
        try:
            ctx, state = _surveyed(player)
            # The copy stands for the file: a snapshot shares its arrays with the envs until it is written.
            self._saved = copy.deepcopy(pack(state.capture(ctx, [player], strict=True)))
        except (CheckpointError, EnvError) as error:
            self._refusal = str(error)
            return
        self._traces = [player.trace(player.step()) for _ in range(steps)]

    def finish(self, cfg: CompleteConfig) -> Finding:
        """Restore new envs, and compare how they go on."""
        if self._refusal:
            return Finding("resume", "fault", self._refusal, "Return only plain data from state_dict().")
        with playing(cfg, global_seed=3) as resumed:
            ctx, state = _surveyed(resumed)
            if reasons := state.restore(unpack(self._saved), ctx, [resumed]):
                return Finding("resume", "warning", f"A resume is inexact. {reasons[0]}", _OWN_STATE)
            difference = _first_difference(resumed, self._traces)
        if difference is None:
            return Finding("resume", "ok", f"After a restore, the next {len(self._traces):,} steps were the same.")
        message = f"A resume would be reported as exact, but the restored env diverged at step {difference[0]:,}."
        return Finding("resume", "fault", message, _OWN_STATE)


def _surveyed(player: Player) -> tuple[OnlineRLContext, RunState]:
    ctx, state = OnlineRLContext(), RunState()
    state.survey(ctx, [player])
    return ctx, state
