"""How often a step may be traced. It counts calls and never time, so a resumed run decides as an unbroken one."""

from dataclasses import dataclass, field

# How many traces a step may have on credit: enough for a value that switches between a few settings.
_CREDIT = 6


@dataclass
class Allowance:
    """A trace is a debt that later calls pay off. A step that runs out of credit pauses, for twice as long each time.

    So however often a value changes, the time lost on traces grows only with the logarithm of the calls.
    """

    price: int
    """The traced calls that save about as much time as a trace takes."""
    calls: int = 0
    eager_until: int = 0
    paid_off_at: int = 0
    pauses: int = 0
    digests: list[str] = field(default_factory=list)
    """Of the latest traces, which need not be paid for again."""

    @property
    def has_credit(self) -> bool:
        return self.paid_off_at - self.calls <= (_CREDIT - 1) * self.price

    @property
    def is_paid_off(self) -> bool:
        return self.paid_off_at <= self.calls

    def pay(self) -> None:
        if self.is_paid_off:
            self.pauses = 0
        self.paid_off_at = max(self.paid_off_at, self.calls) + self.price

    def pause(self) -> None:
        """Run eagerly for a while. If that is for lack of credit, there is enough for one trace afterwards."""
        self.eager_until = self.calls + (self.price << self.pauses)
        self.pauses += 1
        if not self.has_credit:
            self.paid_off_at = self.eager_until + (_CREDIT - 1) * self.price
