"""`Pipeline`: the named stages of a run, in order. They are the same middleware that a script would use."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ding_like.envs import VecEnv
from ding_like.framework.declarations import AnyMiddleware, VoidMiddleware, declared, name_of
from ding_like.framework.members import held
from ding_like.framework.middleware import OffPolicyLearner
from ding_like.utils.errors import ConfigError, nearest

if TYPE_CHECKING:
    from ding_like.llm import HFProblem
    from ding_like.policy import Policy

_WIDTH = 118


class Entry(NamedTuple):
    """A middleware of yours, and the stage that it goes `after` or `before`. By default it follows the learner."""

    middleware: AnyMiddleware
    after: str | None = None
    before: str | None = None
    name: str | None = None


class Stage(NamedTuple):
    """A middleware in a `Pipeline`, with the name by which `after` and `before` refer to it."""

    name: str
    middleware: AnyMiddleware
    entry: Entry | None = None
    """What the user gave, or `None` for a built-in stage."""
    follows: str | None = None
    """The stage that this one was put after."""

    @property
    def has_place(self) -> bool:
        """Whether the user gave `after` or `before`."""
        return self.entry is not None and bool(self.entry.after or self.entry.before)


class Pipeline:
    """The stages that a recipe has built, and the `policy` that they train.

    Args:
        parts: Objects, such as `buffer`, that a config's middleware receive through parameters of the same names.
            `policy`, `envs` and `eval_envs` are available too.
    """

    def __init__(self, stages: Sequence[Stage], policy: "Policy | HFProblem | None", **parts: object) -> None:
        self.stages, self.policy = list(stages), policy
        stock = {stage.name: stage.middleware for stage in stages}
        envs, eval_envs = envs_of(stock.get("collector", stock.get("generator"))), envs_of(stock.get("evaluator"))
        self.parts = {"policy": policy, "envs": envs, "eval_envs": eval_envs, **parts}

    def add(self, entry: Entry) -> None:
        """Insert a user's middleware. Entries that name one place keep their order."""
        stages, name = self.stages, entry.name or name_of(entry.middleware)
        if entry.before and entry.after:
            raise ConfigError(f"{name} has both `after` and `before`. Keep one.")
        place = self._find(entry.before or entry.after or "learner", name)
        if entry.before:
            if place == (rounds := self._rounds()).stop:
                place = rounds.start  # Before the learner is before all its rounds.
            follows = stages[place].follows
        else:
            follows = stages[place].name
            followed, place = {follows}, place + 1
            while place < len(stages) and stages[place].follows in followed:
                followed.add(stages[place].name)
                place += 1
        stages.insert(place, Stage(name, entry.middleware, entry, follows))

    def _find(self, anchor: str, name: str) -> int:
        names = [stage.name for stage in self.stages]
        places = [place for place, each in enumerate(names) if each == anchor]
        # The task's own messages say "Put it before data_pusher", and that advice has to work here too.
        places = places or [place for place, stage in enumerate(self.stages) if name_of(stage.middleware) == anchor]
        if not places:
            hint = f"Did you mean '{near}'?" if (near := nearest(anchor, names)) else "Choose one of those."
            raise ConfigError(
                f"{name} names the unknown stage '{anchor}'. The stages so far are {', '.join(names)}. {hint}"
            )
        if len(places) > 1:
            raise ConfigError(
                f"{name} names the stage '{anchor}', but {len(places)} have that name. Give each a `name`."
            )
        return places[0]

    def _rounds(self) -> range:
        """Return the places from an off-policy learner's own fetcher up to that learner, which runs them itself."""
        for (start, first), (stop, last) in itertools.combinations(enumerate(self.stages), 2):
            if isinstance(last.middleware, OffPolicyLearner) and last.middleware.fetcher is first.middleware:
                return range(start, stop)
        return range(0)

    def middleware(self) -> list[AnyMiddleware]:
        """Return what `task.use` takes, having handed the stages after `fetcher` to the learner. Call this once."""
        rounds = self._rounds()
        if isinstance(learner := self.stages[rounds.stop].middleware, OffPolicyLearner):
            for place in rounds[1:]:
                learner.use(self.stages[place].middleware)
        return [stage.middleware for stage in self.outer_stages()]

    def outer_stages(self) -> list[Stage]:
        """Return the stages that the task calls, without those that the learner calls for each batch."""
        rounds = self._rounds()
        return [stage for place, stage in enumerate(self.stages) if place not in rounds and not _is_void(stage)]

    def table(self) -> list[str]:
        """Return lines with each stage's middleware, its role on Ray, and the context keys that it declares."""
        from ding_like.distributed.roles import assign_roles, own_role

        outer, lines = self.outer_stages(), list[str]()
        roles = dict(zip(map(id, outer), assign_roles([stage.middleware for stage in outer]), strict=True))
        for stage in itertools.filterfalse(_is_void, self.stages):
            if id(stage) not in roles:
                role = "learner, which runs it for each batch"
            else:
                role = roles[id(stage)] + ("" if own_role(stage.middleware) else ", by its place")
            lines += ["", f"{stage.name}: {name_of(stage.middleware)}", f"  {'role':<8}{role}", *_keys(stage)]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.table()).lstrip()


def envs_of(middleware: object) -> VecEnv | None:
    """Return the manager that a collector or an evaluator steps, if it has one."""
    return next(iter(held([middleware], "env", VecEnv)), None)  # type: ignore[type-abstract]


def _is_void(stage: Stage) -> bool:
    return isinstance(stage.middleware, VoidMiddleware)


def _keys(stage: Stage) -> Iterator[str]:
    for what in ("reads", "writes", "clears"):
        text = ", ".join(key.replace("|", " or ") for key in declared(stage.middleware, what))
        yield from textwrap.wrap(text, _WIDTH, initial_indent=f"  {what:<8}", subsequent_indent=" " * 10)
