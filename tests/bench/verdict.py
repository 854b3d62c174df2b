"""A measured figure beside its target."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Verdict:
    subject: str
    figure: str
    target: str
    is_met: bool
    # What shows, in this very run, that no tracer could meet the target.
    limit: str | None = None

    @property
    def fails(self) -> bool:
        return not self.is_met and not self.limit

    def limited_by(self, cause: str, floor: float, target: float) -> "Verdict":
        return replace(self, limit=f"{cause} cost {floor:.2f}") if floor > target else self

    def __str__(self) -> str:
        outcome = "met" if self.is_met else "MISSED"
        if self.limit and not self.is_met:
            outcome = f"out of reach: {self.limit}"
        return f"  {self.subject:<38}{self.figure:<28}target {self.target:<14}{outcome}"


def at_most(subject: str, ratio: float, limit: float) -> Verdict:
    return Verdict(subject, f"{ratio:.2f} times", f"<= {limit}", ratio <= limit)
