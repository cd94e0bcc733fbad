"""Requests about the hardware."""

from dataclasses import asdict

from ..diagnose.doctor import diagnose, list_nodes
from ..requests.kinds import DevicesRequest, DoctorRequest
from ..requests.results import CheckResult, Checkup, Devices
from .context import Context


def devices(request: DevicesRequest, context: Context) -> Devices:
    with context.cluster() as cluster:
        return Devices(nodes=list_nodes(cluster))


def doctor(request: DoctorRequest, context: Context) -> Checkup:
    with context.cluster() as cluster:
        checks = diagnose(request.resources(), context.storage, cluster, context.terminal)
    return Checkup(checks=[CheckResult(**asdict(check)) for check in checks])
