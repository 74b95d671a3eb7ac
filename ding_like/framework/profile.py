"""`runtime.profile=true`: where a run's time goes, and what bounds it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ding_like.executor.c import products
from ding_like.framework.declarations import name_of
from ding_like.utils.files import atomic_write
from ding_like.utils.stopwatch import SECONDS, clock

_ADVICE = {
    "envs": "Try a batched env, or env.manager.type=subprocess if a step takes 100 us or more (not for games).",
    "acting": "Raise env.collector_env_num, so that each call of the network serves more envs.",
    "acting and envs": "Raise env.collector_env_num, so that each call serves more envs.",
    "updates": "Try fewer or smaller updates per env step, a smaller network, more runtime.threads, or a GPU.",
    "interaction_evaluator": "Raise policy.eval.evaluator.eval_freq, or lower env.n_evaluator_episode.",
}


class Stage:
    """Adds up the time spent in its `with` blocks, and how much of that was in none of the timed parts."""

    def __init__(self, name: str) -> None:
        self.name, self.seconds, self.own_seconds = name, 0.0, 0.0

    def __enter__(self) -> None:
        self._entered = clock(), _in_parts()

    def __exit__(self, *_: Any) -> None:
        spent = clock() - self._entered[0]
        self.seconds += spent
        self.own_seconds += spent - (_in_parts() - self._entered[1])


def _in_parts() -> float:
    return sum(SECONDS.values()) - SECONDS["compiling"]


class Profile:
    def __init__(self) -> None:
        self._stages: dict[int, Stage] = {}
        self._names: Counter[str] = Counter()
        self._began, self._before = clock(), dict(SECONDS)
        products.TIMER.start()

    def stage(self, middleware: object) -> Stage:
        if id(middleware) not in self._stages:
            name = name_of(middleware)
            self._names[name] += 1
            self._stages[id(middleware)] = Stage(name if self._names[name] == 1 else f"{name}#{self._names[name]}")
        return self._stages[id(middleware)]

    def timed_hook(self, hook: Any) -> Callable[[Any], None]:
        """Return a middleware's bound hook, counted as that middleware's time."""
        stage = self.stage(hook.__self__)

        def run(ctx: Any) -> None:
            with stage:
                hook(ctx)

        return run

    def stop(self) -> None:
        self._total, self._after = clock() - self._began, SECONDS | {"matrix products": products.TIMER.stop()}

    def report(self, folder: Path, members: Sequence[Any]) -> None:
        """Print the profile, and write it to `profile.json`."""
        total, now = self._total, self._after
        held = (getattr(getattr(member, "policy", None), "executor", None) for member in members)
        executors = sorted({executor.name for executor in held if executor is not None})
        parts = {name: spent for name in now if (spent := now[name] - self._before.get(name, 0)) > 0}
        compiling = parts.pop("compiling", 0)
        middleware = {stage.name: stage.seconds for stage in self._stages.values()}
        causes = {stage.name: stage.own_seconds for stage in self._stages.values()} | parts | {"matrix products": 0}
        bound = max(causes, key=causes.__getitem__)
        advice = _ADVICE.get(bound, "")
        if "eager" in executors and bound in ("acting", "acting and envs", "updates"):
            advice = "The steps run eagerly: try another runtime.executor."
        lines = [f"Profile of {total:.2f} s, besides {compiling:.1f} s of tracing and compiling."]
        for heading, times in (("By middleware:", middleware), ("Within those:", parts)):
            lines += [heading, *(f"  {name:<28}{spent:9.2f} s {spent / total:6.1%}" for name, spent in times.items())]
        lines.append(f"The run is bound by {bound}, at {causes[bound] / total:.0%} of its time. {advice}".rstrip())
        print("\n".join(lines), flush=True)
        content = {"seconds": total, "middleware": middleware, "parts": parts, "bound_by": bound}
        content |= {"compiling": compiling, "executors": executors}
        with atomic_write(folder / "profile.json") as file:
            file.write(json.dumps(content, indent=2).encode() + b"\n")
