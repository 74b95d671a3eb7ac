"""What a manager remembers of its envs' faults."""

from collections import defaultdict

from ding_like.envs.core.seeds import Seeds

MOST_IN_A_ROW = 10
"""Failed attempts to build or reset one env, after which it is given up."""
HOW_TO_GO_ON = "To rebuild a failed env and continue, give the keyword max_faults, or set env.manager.max_faults."
IN_RESET = -1
"""Stands for the step at which an episode failed, if it did not even begin."""
_MOST_TRIES_OF_A_SEED = 4


class FaultLog:
    """A manager's `faults`."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0
        """`env.manager.max_faults`, and the faults that have been survived."""
        self.broken: dict[int, bool] = {}
        """The envs that wait to be rebuilt, and whether each may be to blame, or only shared a process with one."""
        self.rebuilt: set[int] = set()
        """Those that were replaced after the latest step."""
        self.has_given_up = False
        self.repeats = False
        """Whether an abandoned episode is played again, as an evaluation needs."""
        self.unseeded = 0
        """Episodes since the last `restart` that could not be played again, as the envs take no seed for each."""
        self._unreported: list[str] = []
        self._failed_at: dict[tuple[int, int], list[int]] = defaultdict(list)

    def add(self, text: str) -> None:
        self.count += 1
        self._unreported.append(text)

    def take_reports(self) -> list[str]:
        """Return a sentence for each fault since the last call."""
        reports, self._unreported = self._unreported, []
        return reports

    def restart(self) -> None:
        self.repeats, self.unseeded = True, 0
        self._failed_at.clear()

    def blame_seed(self, seeds: Seeds, index: int, step: int) -> None:
        """Note where the episode that an env begins next has failed. If that is no chance, give it another seed."""
        episode = index, seeds.begun.item(index)
        steps = self._failed_at[episode]
        is_repeatable = step in steps
        steps.append(step)
        if is_repeatable or len(steps) >= _MOST_TRIES_OF_A_SEED:
            seeds.swaps[episode] = seeds.swaps.get(episode, 0) + 1
            steps.clear()

    def advice(self) -> str:
        """Return the last sentence of the error about a fault that is not survived."""
        if not self.limit:
            return HOW_TO_GO_ON
        if self.has_given_up:
            return f"It has failed to start {MOST_IN_A_ROW} times in a row."
        return f"That is one fault more than env.manager.max_faults={self.limit}. Raise that limit to continue."
