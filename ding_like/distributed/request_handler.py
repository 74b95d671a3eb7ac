"""The requests that a collector or the evaluator answers."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from ding_like.distributed.context_keys import COUNTERS, KEPT, Changes, to_keep
from ding_like.distributed.plan import Layout
from ding_like.distributed.roles import held_by, own_role
from ding_like.distributed.weights import Weights, is_learners_own
from ding_like.framework import snapshot
from ding_like.framework.declarations import Middleware, name_of
from ding_like.framework.experiment import Experiment
from ding_like.framework.middleware.collecting import IDS_PER_MANAGER
from ding_like.framework.middleware.collector import RolloutCollector, reseed_env
from ding_like.framework.middleware.evaluator import interaction_evaluator
from ding_like.framework.state import InitialObjects, Undeclared
from ding_like.policy.base import Policy
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream, set_pkg_seed
from ding_like.utils.torch_internals import norm_of_each

IDS_PER_STREAM = 16 * IDS_PER_MANAGER
_AS_LEARNER = "Give the middleware that does so `role = Role.LEARNER`."


class RequestHandler:
    def __init__(
        self, task: Any, pipeline: list[Any], members: list[Any], weights: Weights, layout: Layout, node: int
    ) -> None:
        self.task, self.pipeline, self.members = task, pipeline, members
        self.weights, self.role = weights, layout.role(node)
        self.hooked = [member for member in members if isinstance(member, Middleware)]
        self.collectors = [member for member in members if isinstance(member, RolloutCollector)]
        place = node - layout.collectors.start, len(layout.collectors)
        self.rows = sum(collector.work_among(*place) for collector in self.collectors)
        self.initial = InitialObjects()
        self.undeclared = Undeclared(self.initial)
        self.stream = 0
        """Numbers the collectors that the run has had. Each draws its own randomness and episode ids."""
        self.own_keys: set[str] = set()
        """Kept keys that this guest's middleware write, so that the learner's values do not replace them."""
        self._guessed = [name_of(middleware) for middleware in pipeline if own_role(middleware) is None]
        """These may be here by mistake. One that declares this role may change the model, as noise for exploring."""
        parameters = [each for policy in weights.policies for each in policy.model.parameters()]
        self._watched: list[torch.Tensor] = [*parameters] if self._guessed else []

    def hello(self) -> dict[str, Any]:
        periods = [member.every for member in self.members if isinstance(member, interaction_evaluator)]
        return {
            "middleware": len(self.pipeline),
            "rows": self.rows,
            "actor": self.weights.policies.index(self.collectors[-1].policy) if self.collectors else 0,
            "period": min(periods, default=None),
            "listens": self.task.ending(self.members).has_listeners,
            "spaces": [policy.describe_spaces() for policy in self.weights.policies],
            "envs": [policy.envs for policy in self.weights.policies],
            "models": len(self.weights.models),
        }

    def begin(self, saved: dict[str, Any] | None, stream: int | None, exp_name: str | None) -> dict[str, Any]:
        """Start from what `capture` gave, if anything. With a `stream`, collect new episodes."""
        ctx, experiment, inexact = self.task.ctx, Experiment.current, []
        if experiment is not None and exp_name is not None:
            experiment.cfg.exp_name = exp_name
        self.initial.survey(snapshot.live_state(ctx, self.members))
        if saved is not None:
            for policy, state in self._policy_states(saved):
                state |= {key: value for key, value in policy.state_dict().items() if key not in state}
            inexact = snapshot.restore(saved, ctx, self.members, self.initial)
            self.stream, self.own_keys = saved["stream"], set(saved["own_keys"])
        with nullcontext() if saved is None else isolated_randomness():
            for member in self.hooked:
                member.on_start(ctx)
        if stream:  # Stream 0 is that of a run in one process.
            self._reseed(torch.initial_seed() if experiment is None else experiment.cfg.seed, stream)
        self.undeclared.watch(self.members)
        reason, self.task.finish = ctx.stop_reason, False
        return {"inexact": inexact, "stop_reason": reason}

    def _reseed(self, seed: int, stream: int) -> None:
        self.stream = stream
        set_pkg_seed(derive_seed(seed, self.role, "globals", stream))
        for policy in self.weights.policies:
            policy.act_noise = random_stream(seed, self.role, "policy", stream)
        for collector in self.collectors:
            collector.reseed(stream)
        # A user's own collector may hold observations already, so its envs are not reset.
        held = {id(value): value for member in self.members for value in held_by(member)}
        stock = {id(collector.env) for collector in self.collectors}
        managers = (value for key, value in held.items() if key not in stock and hasattr(value, "seeded"))
        for number, manager in enumerate(managers):
            reseed_env(manager, derive_seed(seed, self.role, f"own envs{number}", stream))

    def capture(self, strict: bool = False) -> dict[str, Any]:
        content = snapshot.capture(self.task.ctx, self.members, self.initial, strict)
        for policy, state in self._policy_states(content):
            for key in [key for key, value in state.items() if is_learners_own(policy, key, value)]:
                del state[key]
        content["lost"] += self.undeclared.changes()
        return content | {"stream": self.stream, "own_keys": sorted(self.own_keys)}

    def _policy_states(self, content: dict[str, Any]) -> list[tuple[Policy, dict[str, Any]]]:
        nodes = (node for node in content["state"].values() if isinstance(node, dict) and "object" in node)
        pairs = ((self.initial.at.get(node.get("home", "")), node["object"]) for node in nodes)
        return [(policy, state) for policy, state in pairs if isinstance(policy, Policy)]

    def collect(self, keys: dict[str, Any]) -> dict[str, Any]:
        changed = self._iterate(keys)
        if self.collectors and changed.get("trajectories") is None and changed.get("episodes") is None:
            raise PipelineError(f"A middleware took the collection before it could reach the learner. {_AS_LEARNER}")
        if changed.get("trajectories") is not None:
            changed["trajectories"] = self._with_own_ids(changed["trajectories"])
        if changed.get("episodes") is not None:
            changed["episodes"] = [self._with_own_ids(episode) for episode in changed["episodes"]]
        # These count from the start of the collection. The learner knows where that lies in the run.
        changed |= {key: changed[key] - keys[key] for key in COUNTERS if key in changed}
        for episode in changed.get("finished_episodes", ()):
            episode["env_step"] -= keys["env_step"]
        return {"keys": changed, "train_iter": keys.get("train_iter", 0)}

    def _with_own_ids(self, data: Any) -> Batch:
        """Every collector counts its episodes from 0, and a buffer joins the rows that share an id."""
        arrays = Batch.of(data).to_host().arrays
        if "env_data_id" not in arrays:
            return Batch.wrap(arrays)
        return Batch.wrap(
            arrays | {"env_data_id": arrays["env_data_id"].astype("int64") + self.stream * IDS_PER_STREAM}
        )

    def evaluate(self, keys: dict[str, Any], captures: bool) -> dict[str, Any]:
        """The state comes along, so that no snapshot has to wait for an evaluation."""
        return {"keys": self._iterate(keys), "saved": self.capture() if captures else None}

    def finish(self, keys: dict[str, Any], stop_reason: str, captures: bool = False) -> dict[str, Any]:
        ctx = self._given(keys)
        ctx.stop_reason, changes = stop_reason, Changes(ctx)
        self.task.ending(self.members).finish(ctx)
        changed, iterations = self._report(changes, keys), ctx.total_step
        self.task.ctx.total_step = iterations
        return {"keys": changed, "saved": self.capture() if captures else None}

    def _given(self, keys: dict[str, Any]) -> Any:
        ctx = self.task.ctx
        for key in keys.keys() - self.own_keys:
            setattr(ctx, key, keys[key])
        return ctx

    def _iterate(self, keys: dict[str, Any]) -> dict[str, Any]:
        ctx = self._given(keys)
        changes, updates = Changes(ctx), [policy.update_count for policy in self.weights.policies]
        norms = self._norms()
        for middleware in self.pipeline:
            self.task.forward(middleware)
        self.task.backward()
        for member in self.hooked:
            member.on_iteration_end(ctx)
        if self.task.finish:
            ctx.stop_reason = ctx.stop_reason or "finish"
        changed = self._report(changes, keys)
        if "train_iter" in changed or updates != [policy.update_count for policy in self.weights.policies]:
            raise PipelineError(
                f"A middleware trains here, where the learner's weights replace its work. {_AS_LEARNER}"
            )
        if not np.array_equal(norms, self._norms(), equal_nan=True):
            raise PipelineError(
                f"A middleware changes the model here, and the learner would never see that. {_AS_LEARNER} If the "
                f"change is meant to stay here, give `role = Role.{self.role.name}` to {', '.join(self._guessed)}."
            )
        return changed

    @torch.no_grad()
    def _norms(self) -> list[float]:
        return torch.stack(list(norm_of_each(self._watched))).tolist() if self._watched else []

    def _report(self, changes: Changes, given: dict[str, Any]) -> dict[str, Any]:
        """Return what has changed, and go on to a new context."""
        ctx = self.task.ctx
        changed = changes.of(ctx)
        self.own_keys |= (changed.keys() & ctx.kept_keys).difference(COUNTERS)
        if kept := to_keep(ctx, changed.keys() | ctx.kept_keys.difference(given)):
            changed[KEPT] = kept
        policy, state = changed.pop("evaluated", (None, None))
        if policy in self.weights.policies:
            changed["evaluated"] = self.weights.policies.index(policy), state
        self.task.renew()
        self.task.finish = False
        return changed
