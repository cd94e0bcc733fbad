"""Commands about the hardware."""

from dataclasses import dataclass

from ..options import Assignments, Common, Hardware


@dataclass(kw_only=True)
class Devices:
    """List each node's GPUs, or say why it has none."""

    common: Common


@dataclass(kw_only=True)
class Doctor:
    """Check in about a minute what a long run needs: storage, GPUs, the all-reduce, a step."""

    hardware: Hardware
    common: Common
    set: Assignments = None
