"""An amount of privacy. Across studies, ε and δ simply add."""

from collections.abc import Iterable
from typing import NamedTuple


class Budget(NamedTuple):
    epsilon: float
    delta: float

    def plus(self, other: "Budget") -> "Budget":
        return Budget(self.epsilon + other.epsilon, self.delta + other.delta)

    def minus(self, other: "Budget") -> "Budget":
        """Never less than nothing."""
        return Budget(max(self.epsilon - other.epsilon, 0), max(self.delta - other.delta, 0))

    @classmethod
    def largest(cls, budgets: Iterable["Budget"]) -> "Budget":
        """The largest ε with the largest δ. Nothing, if there are none."""
        return cls(*map(max, zip((0, 0), (0, 0), *budgets, strict=True)))

    def __str__(self) -> str:
        return f"ε = {self.epsilon:.4g}, δ = {self.delta:.3g}"

    def within(self, limit: "Budget") -> bool:
        return all(own <= most * (1 + 1e-12) for own, most in zip(self, limit, strict=True))
