"""What `chrf predict` says of a batch as a whole."""

import dataclasses
from collections import Counter

from chrf_jax.cli.answers import Answered, Entry
from chrf_jax.utils.errors import some


@dataclasses.dataclass
class Tally:
    """Calibrated probabilities add up to the number of names that can be expected to be right."""

    total: int = 0
    answers: Counter[str] = dataclasses.field(default_factory=Counter)  # by name
    unknown: int = 0
    right_answers: float = 0.0
    right_guesses: float = 0.0  # at the finest level
    calibrated: bool = True
    without_box: int = 0
    unreadable: set[str] = dataclasses.field(default_factory=set)

    def add(self, answered: Answered) -> None:
        self.without_box += len(answered.question.empty)
        self.unreadable.update(answered.unreadable)
        for entry in answered.entries:
            self._add_entry(entry)

    def _add_entry(self, entry: Entry) -> None:
        answer, best_guess = entry["answer"], list(entry["levels"].values())[-1][0]
        self.total += 1
        self.unknown += entry["unknown"]
        self.calibrated = best_guess["probability"] is not None
        self.right_guesses += best_guess["probability"] or 0
        if answer:
            self.answers[answer["name"]] += 1
            self.right_answers += answer["probability"] or 0

    def summary(self, things: str) -> str:
        """things: photos, boxes, subjects or sightings."""
        answered = self.answers.total()
        counts = some(f"{name} ({count:,})" for name, count in self.answers.most_common())
        ending = f": {counts}." if answered else "."
        lines = [f"It answered {answered:,} of {self.total:,} {things}{ending}"]
        if self.total:
            lines.append(self._to_expect())
        if self.without_box:
            lines.append(f"Photos without a box, and so without an answer: {self.without_box:,}.")
        if self.unknown:
            lines.append(f"Unknown, and so perhaps of a class that it lacks: {self.unknown:,}.")
        return "\n".join(lines)

    def _to_expect(self) -> str:
        if not self.calibrated:
            return "Its scores are not calibrated, so it cannot say how many are right."
        guesses = (
            f"{_share(self.right_guesses, self.total)} of its best guesses at the finest level"
        )
        if not self.answers:
            return f"Expect {guesses} to be right."
        answers = _share(self.right_answers, self.answers.total())
        return f"Expect {answers} of those answers to be right, and {guesses}."


def _share(expected: float, count: int) -> str:
    """No model can promise every one."""
    return f"{min(expected / count, 0.99):.0%}"
