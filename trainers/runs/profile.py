"""What `profile` measured, as it is stored."""

import time

from pydantic import BaseModel, Field

from trainers.runs.records import Record
from trainers.storage import Location


class Setup(BaseModel):
    workers: int
    batch_size: int
    samples_per_s: float
    split: dict[str, float]  # shares of a step: input, compute and sync
    efficiency: float | None = None  # speed for each worker, against the fewest workers'
    epoch_seconds: float
    epoch_dollars: float | None
    estimated: bool = False
    flags: str


class Profile(Record):
    """profiles/NAME.json"""

    name: str
    created: float = Field(default_factory=time.time)
    worker: str
    setups: list[Setup]
    verdict: str
    advice: str
    fastest: Setup
    cheapest: Setup
    notes: list[str]

    def save(self, storage: Location) -> None:
        self.write(storage / f"profiles/{self.name}.json")


def saved_profiles(storage: Location) -> list[Profile]:
    """Newest first."""
    found = filter(None, map(Profile.find, (storage / "profiles").children()))
    return sorted(found, key=lambda profile: -profile.created)
