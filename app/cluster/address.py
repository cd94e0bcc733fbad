"""Which cluster is meant. Nothing else reads RAY_ADDRESS."""

import ipaddress
import os
from dataclasses import dataclass
from typing import Self

THIS_MACHINE = "local"


@dataclass(frozen=True)
class Address:
    """`local`, `auto`, a head's HOST:PORT, or the URL of its Jobs API."""

    text: str = THIS_MACHINE

    @classmethod
    def resolve(cls, flag: str | None) -> Self:
        return cls(flag or os.environ.get("RAY_ADDRESS") or ("auto" if in_job() else THIS_MACHINE))

    def __str__(self) -> str:
        return self.text

    @property
    def is_this_machine(self) -> bool:
        return self.text == THIS_MACHINE

    @property
    def is_jobs_api(self) -> bool:
        return self.text.startswith(("http://", "https://"))


def in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
