"""Which Jobs API a command or the dashboard talks to."""

import os
from contextlib import suppress
from pathlib import Path

from app.jobs import head
from app.jobs.api import ENDED, JobsApi
from app.terminal import Terminal
from trainers.errors import InputError, SketchrayError
from trainers.storage import Location


def remote_api(address: str | None) -> JobsApi | None:
    """None if neither `address` nor RAY_ADDRESS names a cluster."""
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        return None
    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"Jobs go to a cluster's Jobs API, as in http://127.0.0.1:8265, not to {address}. "
            "Change --address or RAY_ADDRESS."
        )
    return JobsApi(address, _token())


def connect(address: str | None, terminal: Terminal) -> JobsApi:
    """With no address, the local head, which is started if need be."""
    if not (api := remote_api(address) or head.find()):
        with terminal.progress("Starting a local head"):
            api = head.start()
        terminal.note(f"A local head is up at {api.url}, until `sketchray cluster down`.")
    api.check()
    return api


def call_off(name: str, storage: Location, url: str | None) -> bool:
    """Stop the jobs that are yet to start or resume a run. False if there are none to be found."""
    with suppress(SketchrayError):
        if api := remote_api(url) if url else head.find():
            wanted = {"run": name, "storage": storage.uri}.items()
            live = (job for job in api.jobs() if job["status"] not in ENDED)
            jobs = [job for job in live if wanted <= (job.get("metadata") or {}).items()]
            api.stop_and_wait(jobs)
            return bool(jobs)
    return False


def _token() -> str | None:
    """From where Ray itself looks."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    return file.read_text().strip() if file.is_file() else None
