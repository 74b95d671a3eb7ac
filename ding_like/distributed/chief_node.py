"""The leading learner: it runs the task's loop and owns the run's folder, and its guests work for it."""

from collections.abc import Sequence
from typing import Any

import ray
import torch

from ding_like.config.runtime import RuntimeConfig
from ding_like.distributed.collecting import RemoteCollectors
from ding_like.distributed.evaluating import RemoteEvaluator
from ding_like.distributed.learners import Followers
from ding_like.distributed.limits import check_algorithm, refuse_kind
from ding_like.distributed.link import Link, Used
from ding_like.distributed.plan import EVALUATOR, LEADER, Plan
from ding_like.distributed.remote import Remote
from ding_like.distributed.roles import PLACES, assign_roles, guesses_of, own_role, require_each_to_run
from ding_like.distributed.weights import bind_like
from ding_like.framework.declarations import Middleware, Role, name_of
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import with_inner_middleware
from ding_like.framework.middleware.battle import BattleCollector
from ding_like.framework.middleware.collector import RolloutCollector
from ding_like.framework.order import check_order
from ding_like.utils.errors import PipelineError

_SECONDS_TO_CLOSE = 10


class _Presence(Middleware):
    """Tells the link when there is a run to save."""

    def __init__(self, link: "ChiefNode") -> None:
        self._link = link

    def __call__(self, ctx: Any) -> None:
        pass

    def on_start(self, ctx: Any) -> None:
        self._link.is_running = True
        self._link.experiment = Experiment.current


class ChiefNode(Link):
    def __init__(self, plan: Plan, actor: Any) -> None:
        super().__init__(plan, LEADER)
        self._actor = actor
        self.guests = {node: Remote(plan, node, actor) for node in plan.layout.guests}
        self.experiment: Experiment | None = None
        self.is_running = self._is_over = False
        self._cfg: Any = None
        """The latest config, for a script that does without `ding_init`."""

    @property
    def folder(self) -> str | None:
        """The run's folder at present: a run follows one that is moved."""
        return None if self.experiment is None else str(self.experiment.cfg.exp_name)

    def adopt(self, cfg: Any) -> None:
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

    def arrange(self, used: Used, ctx: Any) -> Used:
        """Return the learner's middleware, with exchangers where the collectors' and the evaluator's stood."""
        if self.is_arranged:
            return used
        layout, pipeline = self.plan.layout, [fn for fn, _ in used]
        roles = assign_roles(pipeline) if layout.collectors else [Role.LEARNER] * len(used)
        own = [entry for entry, role in zip(used, roles, strict=True) if role == Role.LEARNER]
        self.survey(used, own)
        self.guesses = guesses_of(pipeline, roles)
        cfg = self._cfg if Experiment.current is None else Experiment.current.cfg
        runtime = RuntimeConfig(**(cfg.runtime if cfg else layout.placement.model_dump()))
        self._check(pipeline, roles, ctx, runtime)
        exchangers = self._exchangers(cfg, runtime)
        if layout.collectors and runtime.progress:
            _say_roles(pipeline, roles)
        # A script that builds only its node's middleware leaves no place for them, so they go first.
        arranged: Used = [(exchangers.pop(role), False) for role in list(exchangers) if role not in roles]
        for entry, role in zip(used, roles, strict=True):
            if role == Role.LEARNER:
                arranged.append(entry)
            elif role in exchangers:
                arranged.append((exchangers.pop(role), False))
        if layout.followers:
            remotes, seed = [self.guests[node] for node in layout.followers], cfg.seed if cfg else torch.initial_seed()
            arranged.insert(0, (Followers(self._actor, remotes, self.weights.policies, seed), False))
        return [*arranged, *((member, False) for member in (*self.savers(), _Presence(self)))]

    def _check(self, pipeline: Sequence[Any], roles: Sequence[Role], ctx: Any, runtime: RuntimeConfig) -> None:
        if any(isinstance(member, BattleCollector) for member in with_inner_middleware(pipeline)):
            raise refuse_kind("Self-play")
        if not self.weights.policies and (runtime.learners > 1 or not self.models):
            raise PipelineError(
                "No middleware has a Policy as its attribute `policy`, so there is nothing to share. Use the stock "
                "learners, or name the network that collectors need with task.use(ModelExchanger(model))."
            )
        for policy in self.weights.policies:
            check_algorithm(type(policy), runtime)
        if runtime.collectors and not ctx.has_attr("env_step"):
            raise PipelineError("Remote collectors need task.start(ctx=OnlineRLContext()).")
        _require_one_exchange(pipeline, roles)
        is_whole = not runtime.collectors or Role.COLLECTOR in roles
        check_order(pipeline if is_whole else [lambda ctx: None, *pipeline], ctx)

    def _exchangers(self, cfg: Any, runtime: RuntimeConfig) -> dict[Role, Middleware]:
        layout, exchangers = self.plan.layout, dict[Role, Middleware]()
        refs = {node: guest.ask("hello") for node, guest in self.guests.items()}
        hellos = {
            node: guest.insist(refs[node], lambda guest=guest: guest.ask("hello"))  # type: ignore[misc]
            for node, guest in self.guests.items()
        }
        others = [(layout.role(node), hello["guesses"]) for node, hello in hellos.items()]
        require_each_to_run([(Role.LEARNER, self.guesses), *others])
        for node, hello in hellos.items():
            if hello["middleware"] or layout.role(node) != Role.EVALUATOR:
                self._agree_with(node, hello)
        if hellos.get(EVALUATOR, {}).get("middleware"):
            every = hellos[EVALUATOR]["period"] or (cfg.policy.eval.evaluator.eval_freq if cfg else 1)
            exchangers[Role.EVALUATOR] = RemoteEvaluator(
                self.guests[EVALUATOR], self.weights, every, runtime.free_running, hellos[EVALUATOR]["listens"]
            )
        if layout.collectors:
            remotes, hello = [self.guests[node] for node in layout.collectors], hellos[layout.collectors[0]]
            exchangers[Role.COLLECTOR] = RemoteCollectors(remotes, self.weights, runtime, hello["rows"], hello["actor"])
        return exchangers

    def _agree_with(self, node: int, hello: dict[str, Any]) -> None:
        name, policies = self.plan.layout.name(node), self.weights.policies
        if self.plan.layout.role(node) == Role.COLLECTOR and not hello["middleware"]:
            raise PipelineError(f"No middleware runs in {name}. Give your own collector `role = Role.COLLECTOR`.")
        if len(hello["spaces"]) != len(policies) and (hello["spaces"] or not hello["models"]):
            raise PipelineError(
                f"The learner's middleware hold {len(policies)} policies, and those of {name} {len(hello['spaces'])}. "
                "Give every node the whole pipeline: the task drops what belongs to another role."
            )
        for policy, spaces, envs in zip(policies, hello["spaces"], hello["envs"], strict=False):
            bind_like(policy, spaces)
            policy.envs = {**envs, **policy.envs}

    def serve(self, task: Any, pipeline: list[Any], members: list[Any]) -> None:
        pass

    def emit(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._pass_on(self.pack_event(event, args, kwargs), LEADER)

    def hear(self, event: bytes, sender: int) -> None:
        self._pass_on(event, sender)
        super().hear(event, sender)

    def _pass_on(self, event: bytes, sender: int) -> list[Any]:
        return [guest.actor.hear.remote(event, sender) for node, guest in self.guests.items() if node != sender]

    def close(self) -> bool:
        if self.is_arranged and not self._is_over:
            self._is_over, self.is_running = True, False
            heard = self._pass_on(self.pack_event("finish", (True,), {}), LEADER)
            ray.wait(heard, num_returns=len(heard), timeout=_SECONDS_TO_CLOSE)
            closed = [guest.ask("close") for guest in self.guests.values()]
            ray.wait(closed, num_returns=len(closed), timeout=_SECONDS_TO_CLOSE)
            for guest in self.guests.values():
                guest.kill()
        return super().close()


def _require_one_exchange(pipeline: Sequence[Any], roles: Sequence[Role]) -> None:
    places = [
        place
        for place, fn in enumerate(pipeline)
        if roles[place] == Role.COLLECTOR
        and any(isinstance(each, RolloutCollector) for each in with_inner_middleware([fn]))
    ]
    if places and Role.LEARNER in roles[places[0] : places[-1]]:
        raise PipelineError(
            "The learner's middleware stands between two collectors, but an iteration brings it only one collection. "
            "Run this pipeline in one process, or keep one of them with the learner: collector.role = Role.LEARNER."
        )


def _say_roles(pipeline: Sequence[Any], roles: Sequence[Role]) -> None:
    guessed = [
        f"{name_of(fn)} runs in {PLACES[role]}" for fn, role in zip(pipeline, roles, strict=True) if not own_role(fn)
    ]
    if guessed:
        print(f"With no role of their own: {'; '.join(guessed)}.", flush=True)
