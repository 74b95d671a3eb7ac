"""Episodes that an env cuts into parts for learning, such as a game into its lives, and that are reported whole."""

from ding_like.envs.core.step import Episode
from ding_like.envs.single.returns import CONTINUES, WHOLE_LENGTH


def whole_episodes(ended: list[Episode]) -> list[Episode]:
    return [
        episode._replace(length=int(episode.info[WHOLE_LENGTH])) if WHOLE_LENGTH in episode.info else episode
        for episode in ended
        if not episode.info.get(CONTINUES)
    ]
