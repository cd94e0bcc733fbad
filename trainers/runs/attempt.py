"""The files of an attempt: one group of a run's workers, from its start to its end."""

from dataclasses import dataclass

from trainers.runs.records import Claim, Ending, Plan, Result, WorkerReport
from trainers.storage import Location


@dataclass(frozen=True)
class AttemptFolder:
    """All that passes between a driver and its workers goes through these files."""

    folder: Location

    @property
    def steps(self) -> Location:
        return self.folder / "steps"

    @property
    def errors(self) -> Location:
        """What the user's own code raised under `fit`, in a file for each rank."""
        return self.folder / "errors"

    @property
    def validations(self) -> Location:
        return self.folder / "validations"

    def usage(self, rank: int) -> Location:
        return self.folder / f"usage/{rank}"

    def claim(self) -> Claim | None:
        return Claim.find(self.folder / "claim.json")

    def plan(self) -> Plan | None:
        return Plan.find(self.folder / "plan.json")

    def save_plan(self, plan: Plan) -> None:
        plan.write(self.folder / "plan.json")

    def result(self) -> Result | None:
        return Result.find(self.folder / "result.json")

    def save_result(self, result: Result) -> None:
        result.write(self.folder / "result.json")

    def reports(self, workers: int) -> list[WorkerReport]:
        found = (WorkerReport.find(self.folder / f"workers/{rank}.json") for rank in range(workers))
        return [report for report in found if report]

    def save_report(self, report: WorkerReport) -> None:
        report.write(self.folder / f"workers/{report.rank}.json")

    def request_stop(self) -> None:
        """Ask the workers to save and end the run."""
        (self.folder / "stop").write(b"")

    def request_pause(self) -> None:
        """Ask the workers to save and make way for another attempt."""
        (self.folder / "pause").write(b"")

    def requested_ending(self) -> Ending | None:
        if (self.folder / "stop").is_file():
            return "stopped"
        return "paused" if (self.folder / "pause").is_file() else None
