"""The requests that a collector or the evaluator answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ding_like.distributed.context_keys import COUNTERS, KEPT, Changes, to_keep
from ding_like.distributed.link import Link
from ding_like.distributed.roles import InferredRoles, held_by, own_role
from ding_like.distributed.weights import is_learners_own
from ding_like.envs import VecEnv
from ding_like.framework.context import Context
from ding_like.framework.declarations import name_of
from ding_like.framework.ending import Ending
from ding_like.framework.experiment import Experiment
from ding_like.framework.middleware.collecting import IDS_PER_MANAGER
from ding_like.framework.middleware.collector import RolloutCollector, reseed_env
from ding_like.framework.middleware.evaluator import interaction_evaluator
from ding_like.framework.state import RunState
from ding_like.framework.task import Task
from ding_like.policy.base import Policy
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.state import State
from ding_like.utils.streams import derive_seed, random_stream, set_pkg_seed

IDS_PER_STREAM = 16 * IDS_PER_MANAGER
_AS_LEARNER = "Give that middleware `role = Role.LEARNER`."


@dataclass
class WorkerInfo:
    """What the chief must know of a worker's pipeline."""

    has_middleware: bool
    inferred: InferredRoles
    spaces: list[Mapping[str, Any] | None]
    """For each policy, as are `envs`."""
    envs: list[Mapping[str, Any]]
    has_models: bool = False
    """Whether `ModelExchanger` was given any."""
    rows: int = 0
    """The expected size of a collection."""
    actor: int = 0
    """The number of the policy that collects."""
    eval_freq: int | None = None
    has_readers: bool = False
    """Whether the user's middleware take part in evaluations."""


class RequestHandler:
    def __init__(self, task: Task, link: Link) -> None:
        self.task, self.link, self.weights, self.role = task, link, link.weights, link.role
        self.members, self.state = [*task.chain.members(), *link.savers()], RunState()
        self.collectors = [member for member in self.members if isinstance(member, RolloutCollector)]
        nodes = link.plan.layout.collectors
        self.rows = sum(collector.work_among(link.node - nodes.start, len(nodes)) for collector in self.collectors)
        self.stream = 0
        """Numbers the collectors that the run has had. Each draws its own randomness and episode ids."""
        self.own_keys: set[str] = set()
        """Kept keys that this worker's middleware write, so that the learner's values do not replace them."""
        self._without_role = [name_of(each) for each in task.chain.middleware if own_role(each) is None]
        """These may be here by mistake. One that declares this role may change the model, as noise for exploring."""
        parameters = [each for policy in self.weights.policies for each in policy.model.parameters()]
        self._watched: list[torch.Tensor] = [*parameters] if self._without_role else []

    def describe(self) -> WorkerInfo:
        policies = self.weights.policies
        return WorkerInfo(
            has_middleware=bool(self.task.chain.entries),
            inferred=self.link.inferred,
            spaces=[policy.describe_spaces() for policy in policies],
            envs=[policy.envs for policy in policies],
            has_models=bool(self.weights.models),
            rows=self.rows,
            actor=policies.index(self.collectors[-1].policy) if self.collectors else 0,
            eval_freq=min(
                (each.every for each in self.members if isinstance(each, interaction_evaluator)), default=None
            ),
            has_readers=Ending(self.task.chain, self.members).has_readers,
        )

    def begin(self, saved: State | None, stream: int | None, exp_name: str | None) -> dict[str, Any]:
        """Start from what `capture` gave, if anything. With a `stream`, collect new episodes."""
        ctx, experiment, inexact = self.task.ctx, Experiment.current, []
        if experiment is not None and exp_name is not None:
            experiment.cfg.exp_name = exp_name
        self.state.survey(ctx, self.members)
        if saved is not None:
            for policy, state in self._policy_states(saved):
                state |= {key: value for key, value in policy.state_dict().items() if key not in state}
            inexact = self.state.restore(saved, ctx, self.members)
            self.stream, self.own_keys = saved["stream"], set(saved["own_keys"])
        self.task.chain.start(ctx, self.members, is_resumed=saved is not None)
        if stream:  # Stream 0 is that of a run in one process.
            self._reseed(torch.initial_seed() if experiment is None else experiment.cfg.seed, stream)
        self.state.watch(self.members)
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
        managers = (value for key, value in held.items() if key not in stock and isinstance(value, VecEnv))
        for number, manager in enumerate(managers):
            reseed_env(manager, derive_seed(seed, self.role, f"own envs{number}", stream))

    def capture(self, strict: bool = False) -> dict[str, Any]:
        content = self.state.capture(self.task.ctx, self.members, strict)
        for policy, state in self._policy_states(content):
            for key in [key for key, value in state.items() if is_learners_own(policy, key, value)]:
                del state[key]
        return content | {"stream": self.stream, "own_keys": sorted(self.own_keys)}

    def _policy_states(self, content: dict[str, Any]) -> list[tuple[Policy, dict[str, Any]]]:
        nodes = (node for node in content["state"].values() if isinstance(node, dict) and "object" in node)
        pairs = ((self.state.initial.at.get(node.get("home", "")), node["object"]) for node in nodes)
        return [(policy, state) for policy, state in pairs if isinstance(policy, Policy)]

    def collect(self, keys: dict[str, Any]) -> dict[str, Any]:
        changed = self._iterate(keys)
        if self.collectors and changed.get("trajectories") is None and changed.get("episodes") is None:
            raise PipelineError(f"A middleware removed the rollout before it reached the learner. {_AS_LEARNER}")
        if changed.get("trajectories") is not None:
            changed["trajectories"] = self._with_own_ids(changed["trajectories"])
        if changed.get("episodes") is not None:
            changed["episodes"] = [self._with_own_ids(episode) for episode in changed["episodes"]]
        # These count from the start of the collection. The learner knows where that lies in the run.
        changed |= {key: changed[key] - keys[key] for key in COUNTERS if key in changed}
        for episode in changed.get("finished_episodes", ()):
            episode["env_step"] -= keys["env_step"]
        return {"keys": changed, "train_iter": keys.get("train_iter", 0)}

    def _with_own_ids(self, data: Batch | Iterable[object]) -> Batch:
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
        ctx = self._context_with(keys)
        ctx.stop_reason, changes = stop_reason, Changes(ctx)
        Ending(self.task.chain, self.members).finish(ctx)
        changed = self._report(changes, keys)
        self.task.ctx.total_step = ctx.total_step  # This was no iteration.
        return {"keys": changed, "saved": self.capture() if captures else None}

    def _context_with(self, keys: dict[str, Any]) -> Context:
        ctx = self.task.ctx
        for key in keys.keys() - self.own_keys:
            setattr(ctx, key, keys[key])
        return ctx

    def _iterate(self, keys: dict[str, Any]) -> dict[str, Any]:
        ctx = self._context_with(keys)
        changes, updates = Changes(ctx), [policy.update_count for policy in self.weights.policies]
        norms = self._norms()
        self.task.chain.iterate(ctx)
        if self.task.finish:
            ctx.stop_reason = ctx.stop_reason or "finish"
        changed = self._report(changes, keys)
        if "train_iter" in changed or updates != [policy.update_count for policy in self.weights.policies]:
            raise PipelineError(
                f"A middleware trains here, but the learner's weights would overwrite the result. {_AS_LEARNER}"
            )
        if not np.array_equal(norms, self._norms(), equal_nan=True):
            raise PipelineError(
                f"A middleware changes the model here, and the learner would never see that. {_AS_LEARNER} If the "
                f"change is meant to stay here, give `role = Role.{self.role.name}` to {', '.join(self._without_role)}."
            )
        return changed

    @torch.no_grad()
    def _norms(self) -> list[float]:
        return torch.stack(list(map(torch.linalg.vector_norm, self._watched))).tolist() if self._watched else []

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
