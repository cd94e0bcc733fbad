"""What a request is carried out with: a storage, a cluster and a terminal."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainers.errors import InputError
from trainers.storage import Location, default_storage

from ..cluster.address import Address
from ..cluster.private import PrivateRay
from ..cluster.session import Cluster
from ..cluster.shared_paths import lasting
from ..console.terminal import Terminal
from ..requests.kinds import Request

if TYPE_CHECKING:
    from ..data.outputs import Output


@dataclass(frozen=True)
class Context:
    request: Request
    terminal: Terminal
    private: PrivateRay | None = None  # one that outlasts this request

    @property
    def storage(self) -> Location:
        return lasting(self.request.storage or default_storage())

    @property
    def address(self) -> Address:
        return Address.resolve(self.request.address)

    def cluster(self, fewest_cpus: int = 1) -> Cluster:
        return Cluster(self.address, self.terminal, fewest_cpus, self.private)

    def output(self, text: str) -> "Output":
        """Return a file to write. If it is standard output, the report makes way."""
        from ..data.outputs import Output  # It loads the compiled kernels.

        output = Output(text)
        if output.is_standard:
            if self.terminal.prints_json:
                raise InputError(
                    "--json needs standard output for itself. Give --out a file.", code="bad_value"
                )
            self.terminal.leave_standard_output()
        return output
