"""Speed, as ratios to a peer measured in the same run. Each module has `run() -> list[Result]`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    name: str
    peer: str
    ours: float
    theirs: float
    unit: str
    """Of both figures. They are costs, such as seconds or megabytes, so less is better."""
    target: float | None = None
    """The least `ratio` that we aim for."""
    remark: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours
