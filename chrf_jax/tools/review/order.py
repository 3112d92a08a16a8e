"""Orders photos by what a label for each would teach: doubtful and varied ones first."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np


def doubt(best: float, second: float) -> float:
    """Gives 1 minus the margin between the probabilities of the two best guesses."""
    return 1 - (best - second)


def most_useful_first(doubts: Sequence[float], kinds: Sequence[Hashable]) -> list[int]:
    """The nth most doubtful photo of a kind counts an nth, so that no kind fills the first screen.

    kinds: what each photo is taken for, such as its best guess.
    """
    worth = np.empty(len(doubts))
    seen = Counter[Hashable]()
    for photo in np.argsort(np.negative(doubts), kind="stable"):
        seen[kinds[photo]] += 1
        worth[photo] = doubts[photo] / seen[kinds[photo]]
    return np.argsort(-worth, kind="stable").tolist()
