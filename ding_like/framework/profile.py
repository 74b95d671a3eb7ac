"""`runtime.profile=true`: where a run's time goes, and what bounds it."""

import inspect
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ding_like.executor.c import products
from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, name_of
from ding_like.framework.members import executors_of
from ding_like.utils.files import atomic_write
from ding_like.utils.stopwatch import SECONDS, clock

_ADVICE = {
    "envs": "Try a batched env, or env.manager.type=subprocess if a step takes 100 us or more (not for games).",
    "acting": "Raise env.collector_env_num, so that each call of the network serves more envs.",
    "acting and envs": "Raise env.collector_env_num, so that each call serves more envs.",
    "updates": "Try fewer or smaller updates per env step, a smaller network, more runtime.threads, or a GPU.",
    "interaction_evaluator": "Raise policy.eval.evaluator.eval_freq, or lower env.n_evaluator_episode.",
}


class Timer:
    """Adds up the time spent in its `with` blocks, and how much of that was in none of the timed parts."""

    def __init__(self, name: str) -> None:
        self.name, self.seconds, self.own_seconds = name, 0.0, 0.0

    def __enter__(self) -> None:
        self._entered = clock(), _in_parts()

    def __exit__(self, *_: object) -> None:
        spent = clock() - self._entered[0]
        self.seconds += spent
        self.own_seconds += spent - (_in_parts() - self._entered[1])


def _in_parts() -> float:
    return sum(SECONDS.values()) - SECONDS["compiling"]


class Profile:
    def __init__(self) -> None:
        self._timers: dict[int, Timer] = {}
        self._names: Counter[str] = Counter()
        self._began, self._before = clock(), dict(SECONDS)
        products.TIMER.start()

    def timer(self, middleware: object) -> Timer:
        if id(middleware) not in self._timers:
            name = name_of(middleware)
            self._names[name] += 1
            self._timers[id(middleware)] = Timer(name if self._names[name] == 1 else f"{name}#{self._names[name]}")
        return self._timers[id(middleware)]

    def timed_hook(self, hook: AnyMiddleware) -> AnyMiddleware:
        """Return a middleware's bound hook, counted as that middleware's time."""
        timer = self.timer(hook.__self__ if inspect.ismethod(hook) else hook)

        def run(ctx: Context) -> None:
            with timer:
                hook(ctx)

        return run

    def stop(self) -> None:
        self._total, self._after = clock() - self._began, SECONDS | {"matrix products": products.TIMER.stop()}

    def report(self, folder: Path, members: Sequence[object]) -> None:
        """Print the profile, and write it to `profile.json`."""
        total, now = self._total, self._after
        executors = sorted({executor.name for executor in executors_of(members)})
        parts = {name: spent for name in now if (spent := now[name] - self._before.get(name, 0)) > 0}
        compiling = parts.pop("compiling", 0)
        middleware = {timer.name: timer.seconds for timer in self._timers.values()}
        causes = {timer.name: timer.own_seconds for timer in self._timers.values()} | parts | {"matrix products": 0}
        bound = max(causes, key=causes.__getitem__)
        advice = _ADVICE.get(bound, "")
        if "eager" in executors and bound in ("acting", "acting and envs", "updates"):
            advice = "The steps run eagerly: try another runtime.executor."
        lines = [f"Profile of {total:.2f} s, besides {compiling:.1f} s of tracing and compiling."]
        for heading, times in (("By middleware:", middleware), ("Within those:", parts)):
            lines += [heading, *(f"  {name:<28}{spent:9.2f} s {spent / total:6.1%}" for name, spent in times.items())]
        lines.append(f"The bottleneck is {bound}, at {causes[bound] / total:.0%} of the time. {advice}".rstrip())
        print("\n".join(lines), flush=True)
        content = {"seconds": total, "middleware": middleware, "parts": parts, "bound_by": bound}
        content |= {"compiling": compiling, "executors": executors}
        with atomic_write(folder / "profile.json") as file:
            file.write(json.dumps(content, indent=2).encode() + b"\n")
