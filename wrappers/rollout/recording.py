"""Episodes that have already been played, as a source of steps."""

import numpy as np

from marlpe._core.steps import Source, Steps


class Recording(Source):
    """Gives out these steps, which must be whole episodes."""

    def __init__(self, steps: Steps) -> None:
        self.n_steps = len(steps.ends)
        self.n_episodes = int(steps.ends.sum())
        self._steps = steps
        self._starts = [0, *(np.flatnonzero(steps.ends) + 1).tolist()]  # and then the end of all

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        start = self._starts[episode] + time
        stop = self._starts[min(episode + episodes, self.n_episodes)]
        return self._steps.rows(slice(start, min(start + count, stop)))
