"""A measured figure beside its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    subject: str
    figure: str
    target: str
    is_met: bool

    def __str__(self) -> str:
        outcome = "met" if self.is_met else "MISSED"
        return f"  {self.subject:<38}{self.figure:<28}target {self.target:<14}{outcome}"


def at_most(subject: str, ratio: float, limit: float) -> Verdict:
    return Verdict(subject, f"{ratio:.2f} times", f"<= {limit}", ratio <= limit)
