"""Ray's Jobs API.

Ray's own client has no timeouts, lets RAY_ADDRESS override the address that it is given, and takes
its token from the process's environment. A dashboard can live with none of these.
"""

import hashlib
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from trainers.errors import Code, InputError, SketchrayError

from ..cluster.address import is_loopback

ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
STOP_SECONDS = 120  # how long a stopped job may take to save


class Unreachable(InputError):
    """Nothing that speaks the Jobs API answered."""

    code: Code = "cluster_unreachable"


class ServerFault(SketchrayError):
    """The API answered with an error of its own, which may pass."""


@dataclass(frozen=True)
class JobsApi:
    url: str
    token: str | None = field(default=None, repr=False)
    is_local_head: bool = False

    def check(self) -> None:
        """Raises unless the cluster answers, takes our token and runs our version of Ray."""
        theirs = (self._get("/api/version", timeout=5) or {}).get("ray_version")
        if not theirs:
            raise self._unreachable("what answers there isn't Ray")
        if theirs.split(".")[:2] != version("ray").split(".")[:2]:
            raise InputError(
                f"The cluster at {self.url} runs Ray {theirs}, and this Sketchray needs "
                f"{version('ray')}. Install the same Sketchray on the cluster's nodes.",
                code="cluster_mismatch",
            )

    def upload(self, archive: bytes) -> str:
        """Upload a zip file unless the cluster has it. Returns its URI, for `working_dir`."""
        name = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:32]}.zip"
        if not self._send("GET", f"/api/packages/gcs/{name}").ok:
            self._expect(self._send("PUT", f"/api/packages/gcs/{name}", data=archive, timeout=600))
        return f"gcs://{name}"

    @retry(  # The answer may be lost, or a new head not yet ready for jobs.
        retry=retry_if_exception_type(SketchrayError),
        wait=wait_exponential(),
        stop=stop_after_attempt(5),
        reraise=True,
    )
    def submit(self, id: str, **job: Any) -> None:
        """Start a job.

        Safe to repeat: Ray refuses an id that it has, and then there is nothing more to do.
        """
        response = self._send("POST", "/api/jobs/", json={"submission_id": id, **job})
        if not (response.ok or self.job(id)):
            self._expect(response)

    def job(self, id: str) -> dict[str, Any] | None:
        return self._get(f"/api/jobs/{quote(id, safe='')}")

    def jobs(self) -> list[dict[str, Any]]:
        return [job for job in self._get("/api/jobs/") or [] if job["submission_id"]]

    def log(self, id: str) -> str:
        return (self._get(f"/api/jobs/{quote(id, safe='')}/logs") or {}).get("logs", "")

    def file_among_logs(self, node: str | None, name: str) -> bytes:
        """Return a whole file from a node's folder of logs."""
        query = {"node_id": node, "filename": name, "lines": -1, "timeout": 600}
        response = self._send("GET", "/api/v0/logs/file", params=query, timeout=600)
        return self._expect(response).content

    def stop_and_wait(self, jobs: list[dict[str, Any]]) -> None:
        ids = [job["submission_id"] for job in jobs if job["status"] not in ENDED]
        for id in ids:
            self.stop(id)
        deadline = time.monotonic() + STOP_SECONDS
        while ids and time.monotonic() < deadline:
            time.sleep(0.5)
            ids = [id for id in ids if (job := self.job(id)) and job["status"] not in ENDED]

    def stop(self, id: str) -> None:
        self._expect(self._send("POST", f"/api/jobs/{quote(id, safe='')}/stop"))

    def nodes(self) -> list[dict[str, Any]]:
        """Return what Ray's agents report of the nodes that are up."""
        found = (self._get("/nodes?view=summary") or {}).get("data", {}).get("summary", [])
        return [node for node in found if node.get("raylet", {}).get("state") == "ALIVE"]

    def _get(self, path: str, timeout: float = 30) -> Any:
        response = self._send("GET", path, timeout=timeout)
        if response.status_code == 404:
            return None
        try:
            return self._expect(response).json()
        except ValueError:
            raise self._unreachable("what answers there isn't Ray") from None

    def _send(self, method: str, path: str, timeout: float = 30, **body: Any) -> requests.Response:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            with requests.Session() as session:  # A proxy must not get what is meant for loopback.
                session.trust_env = not is_loopback(urlsplit(self.url).hostname)
                url = self.url.rstrip("/") + path
                response = session.request(method, url, headers=headers, timeout=timeout, **body)
        except (requests.RequestException, ValueError) as error:
            raise self._unreachable(type(error).__name__) from error
        if response.status_code in (401, 403):
            raise InputError(
                f"The cluster at {self.url} {'refuses this' if self.token else 'needs its'} token. "
                "Put the right one in RAY_AUTH_TOKEN or in ~/.ray/auth_token.",
                code="wrong_token",
            )
        return response

    def _expect(self, response: requests.Response) -> requests.Response:
        if not response.ok:
            reason = (response.text.strip().splitlines() or [response.reason])[-1][:300]
            kind = ServerFault if response.status_code >= 500 else SketchrayError
            raise kind(f"{self.url} answers {response.status_code}: {reason}")
        return response

    def _unreachable(self, why: str) -> Unreachable:
        remedy = (
            "End it with `sketchray cluster down`, and the next job starts a new one."
            if self.is_local_head
            else "Check the address. For a cloud cluster, keep `ray dashboard FILE` running."
        )
        return Unreachable(f"No Ray cluster answers at {self.url} ({why}). {remedy}")
