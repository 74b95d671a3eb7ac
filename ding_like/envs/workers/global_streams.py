"""Gives each env in a worker its own global generators, so that its draws do not depend on its neighbours."""

import random

import numpy as np
import torch

_GENERATOR = torch.default_generator


class GlobalStreams:
    """One env's states of `random`, `numpy.random` and torch. A switch costs about 7 us."""

    _current: "GlobalStreams | None" = None

    def __init__(self) -> None:
        self._numpy = np.random.MT19937(0)
        self._torch = _GENERATOR.get_state()
        self.settle()

    def use(self) -> None:
        """Make these the process's global generators."""
        # This drops NumPy's spare Gaussian, so it must also happen for an env that has its worker to itself.
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        if (current := GlobalStreams._current) is not self:
            if current:
                current._leave()
            random.setstate(self._python)
            _GENERATOR.set_state(self._torch)
            GlobalStreams._current = self

    def settle(self) -> None:
        """Note the state of `random` after seeding or loading it, and the word that it would give next."""
        self._python = random.getstate()
        spare_gaussian = self._python[2] is not None  # Taking it draws no word.
        self._next_word = None if spare_gaussian else random.getrandbits(32)
        random.setstate(self._python)

    def _leave(self) -> None:
        self._torch = _GENERATOR.get_state()
        if self._next_word is None:
            self._python = random.getstate()
        elif random.getrandbits(32) != self._next_word:  # Few envs draw, and `getstate` takes 14 us.
            version, words, gaussian = random.getstate()
            self._python, self._next_word = (version, (*words[:-1], words[-1] - 1), gaussian), None  # Puts it back.
