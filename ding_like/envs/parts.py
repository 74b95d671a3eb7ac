"""Episodes that an env cuts into parts for learning, such as a game into its lives, and that are reported whole."""

from ding_like.envs.returns import CONTINUES, WHOLE_LENGTH
from ding_like.envs.slot import Episode


def whole_episodes(ended: list[Episode]) -> list[Episode]:
    return [
        episode._replace(length=int(episode.info[WHOLE_LENGTH])) if WHOLE_LENGTH in episode.info else episode
        for episode in ended
        if not episode.info.get(CONTINUES)
    ]
