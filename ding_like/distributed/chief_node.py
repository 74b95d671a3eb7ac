"""The chief: it runs the task's loop and owns the run's folder, and sends requests to the workers."""

import functools
from collections.abc import Callable, Sequence

import ray
import torch
from ray import ObjectRef
from ray.actor import ActorHandle

from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.config.tree import CompleteConfig
from ding_like.distributed.collecting import RemoteCollectors
from ding_like.distributed.evaluating import RemoteEvaluator
from ding_like.distributed.learners import OtherLearners
from ding_like.distributed.link import Link
from ding_like.distributed.plan import CHIEF, EVALUATOR, Plan, check_algorithm, refuse_kind
from ding_like.distributed.remote import Remote
from ding_like.distributed.request_handler import WorkerInfo
from ding_like.distributed.roles import PLACES, own_role, require_each_to_run
from ding_like.distributed.weights import bind_like
from ding_like.framework.chain import Entry
from ding_like.framework.context import Context
from ding_like.framework.declarations import Middleware, Role, name_of
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import with_inner_middleware
from ding_like.framework.middleware.battle import BattleCollector
from ding_like.framework.middleware.collector import RolloutCollector
from ding_like.framework.order import check_order
from ding_like.framework.task import Task
from ding_like.utils.errors import PipelineError

_SECONDS_TO_CLOSE = 10


class ChiefNode(Link):
    def __init__(self, plan: Plan, actor: ActorHandle, spawn: Callable[[int], ActorHandle]) -> None:
        super().__init__(plan, CHIEF)
        self._actor = actor
        self.workers = {node: Remote(plan, node, spawn) for node in plan.layout.workers}
        self.experiment: Experiment | None = None
        self.is_running = self._is_over = False
        self._cfg: CompleteConfig | None = None
        """The latest config, for a script that does without `ding_init`."""

    @property
    def folder(self) -> str | None:
        """The run's folder at present: a run follows one that is moved."""
        return None if self.experiment is None else str(self.experiment.cfg.exp_name)

    def adopt(self, cfg: CompleteConfig) -> None:
        if self._is_over:
            cfg.runtime.update(collectors=0, learners=1, address=None)
            return
        super().adopt(cfg)
        self._cfg = cfg
        if self.plan.resumes is not None:
            cfg.exp_name, cfg.runtime.resume = self.plan.resumes, True

    def require_run(self) -> None:
        if not self.is_arranged:
            raise PipelineError("The script ended without calling task.run(). Does it call its main function?")

    def enter(self, task: Task) -> None:
        """Keep the learner's middleware, with exchangers where the collectors' and the evaluator's stood."""
        if self.is_arranged:
            return
        layout, pipeline, experiment = self.plan.layout, task.chain.middleware, Experiment.current
        from_code = experiment is not None and experiment.roles_from_code
        for worker in self.workers.values():
            worker.roles_from_code = from_code
        placed = self.place(task, from_code)
        roles = [role for _, role in placed]
        cfg = self._cfg if experiment is None else experiment.cfg
        runtime = RuntimeConfig(**(cfg.runtime if cfg else layout.placement.model_dump()))
        self._check(pipeline, roles, task.ctx, runtime)
        exchangers = self._exchangers(cfg, runtime)
        if layout.collectors and runtime.progress:
            _print_inferred_roles(pipeline, roles)
        # A script that builds only its node's middleware leaves no place for them, so they go first.
        entries = [Entry(exchangers.pop(role)) for role in list(exchangers) if role not in roles]
        for entry, role in placed:
            if role == Role.LEARNER:
                entries.append(entry)
            elif role in exchangers:
                entries.append(Entry(exchangers.pop(role)))
        if layout.other_learners:
            remotes = [self.workers[node] for node in layout.other_learners]
            seed = cfg.seed if cfg else torch.initial_seed()
            entries.insert(0, Entry(OtherLearners(self._actor, remotes, self.weights.policies, seed)))
        task.chain.rebuild([*entries, *map(Entry, self.savers())])
        self.experiment, self.is_running = experiment, True

    def _check(
        self, pipeline: Sequence[object], roles: Sequence[Role | None], ctx: Context, runtime: RuntimeConfig
    ) -> None:
        if any(isinstance(member, BattleCollector) for member in with_inner_middleware(pipeline)):
            raise refuse_kind("Self-play")
        if not self.weights.policies and (runtime.learners > 1 or not self.models):
            raise PipelineError(
                "No middleware has a Policy as its attribute `policy`, so there are no weights to send. Use the "
                "built-in learners, or name the network that collectors need with task.use(ModelExchanger(model))."
            )
        for policy in self.weights.policies:
            check_algorithm(type(policy), runtime)
        if runtime.collectors and not ctx.has_attr("env_step"):
            raise PipelineError("Remote collectors need task.start(ctx=OnlineRLContext()).")
        _require_one_exchange(pipeline, roles)
        is_whole = not runtime.collectors or Role.COLLECTOR in roles
        check_order(pipeline if is_whole else [lambda ctx: None, *pipeline], ctx)

    def _exchangers(self, cfg: CompleteConfig | None, runtime: RuntimeConfig) -> dict[Role, Middleware]:
        layout, exchangers = self.plan.layout, dict[Role, Middleware]()
        refs = {node: worker.ask("describe") for node, worker in self.workers.items()}
        infos: dict[int, WorkerInfo] = {
            node: worker.answer_or_restart(refs[node], functools.partial(worker.ask, "describe"))
            for node, worker in self.workers.items()
        }
        others = [(layout.role(node), info.inferred) for node, info in infos.items()]
        require_each_to_run([(Role.LEARNER, self.inferred), *others])
        for node, info in infos.items():
            if info.has_middleware or node != EVALUATOR:
                self._agree_with(node, info)
        if EVALUATOR in infos and (info := infos[EVALUATOR]).has_middleware:
            every = info.eval_freq or (cfg.policy.eval.evaluator.eval_freq if cfg else 1)
            exchangers[Role.EVALUATOR] = RemoteEvaluator(
                self.workers[EVALUATOR], self.weights, every, runtime.free_running, info.has_readers
            )
        if layout.collectors:
            remotes, info = [self.workers[node] for node in layout.collectors], infos[layout.collectors[0]]
            exchangers[Role.COLLECTOR] = RemoteCollectors(remotes, self.weights, runtime, info.rows, info.actor)
        return exchangers

    def _agree_with(self, node: int, info: WorkerInfo) -> None:
        name, policies = self.plan.layout.name(node), self.weights.policies
        if self.plan.layout.role(node) == Role.COLLECTOR and not info.has_middleware:
            raise PipelineError(f"No middleware runs in {name}. Give your own collector `role = Role.COLLECTOR`.")
        if len(info.spaces) != len(policies) and (info.spaces or not info.has_models):
            raise PipelineError(
                f"The learner's middleware hold {len(policies)} policies, and those of {name} {len(info.spaces)}. "
                "Build the whole pipeline in every process: task.run() drops the middleware of other roles."
            )
        for policy, spaces, envs in zip(policies, info.spaces, info.envs, strict=False):
            bind_like(policy, spaces)
            policy.envs = {**envs, **policy.envs}

    def emit(self, event: str, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self._broadcast(self.pack_event(event, args, kwargs), CHIEF)

    def receive_event(self, event: bytes, sender: int) -> None:
        self._broadcast(event, sender)
        super().receive_event(event, sender)

    def _broadcast(self, event: bytes, sender: int) -> list[ObjectRef]:
        return [
            worker.actor.receive_event.remote(event, sender) for node, worker in self.workers.items() if node != sender
        ]

    def close(self) -> bool:
        if self.is_arranged and not self._is_over:
            self._is_over, self.is_running = True, False
            received = self._broadcast(self.pack_event("finish", (True,), {}), CHIEF)
            ray.wait(received, num_returns=len(received), timeout=_SECONDS_TO_CLOSE)
            closed = [worker.ask("close") for worker in self.workers.values()]
            ray.wait(closed, num_returns=len(closed), timeout=_SECONDS_TO_CLOSE)
            for worker in self.workers.values():
                worker.kill()
        return super().close()


def _require_one_exchange(pipeline: Sequence[object], roles: Sequence[Role | None]) -> None:
    places = [
        place
        for place, fn in enumerate(pipeline)
        if roles[place] == Role.COLLECTOR
        and any(isinstance(each, RolloutCollector) for each in with_inner_middleware([fn]))
    ]
    if places and Role.LEARNER in roles[places[0] : places[-1]]:
        raise PipelineError(
            "Learner middleware comes between two collectors, but the learner gets one rollout per iteration. "
            "Run this pipeline in one process, or keep one of them with the learner: collector.role = Role.LEARNER."
        )


def _print_inferred_roles(pipeline: Sequence[object], roles: Sequence[Role | None]) -> None:
    inferred = [
        f"{name_of(fn)} runs in {PLACES[role]}"
        for fn, role in zip(pipeline, roles, strict=True)
        if role and not own_role(fn)
    ]
    if inferred:
        print(f"Middleware without a `role`: {'; '.join(inferred)}.", flush=True)
