"""Commands for Ray jobs and the clusters that run them."""

from typing import Annotated

import typer

from ..argv import Invocation
from ..options import Common
from ..result import Result


def submit(
    context: typer.Context,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="As in: -- train DATA --minutes 5")
    ],
    common: Common,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return once the cluster has accepted the job.")
    ] = False,
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Asking again with it starts no second job."),
    ] = None,
) -> Result:
    """Run a command as a Ray job. With no address, on a head on this machine that stays up."""
    from ..as_job import run_as_job

    if "--json" in command:
        common.json = True
        common.terminal.leave_standard_output()
    invocation = Invocation.parse(context.find_root().command, command)
    common.storage = invocation.given.get("storage") or common.storage
    common.address = invocation.given.get("address") or common.address
    return run_as_job(invocation, common, detach, id)


def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="For `ray up`, or a RayCluster.")],
    common: Common,
) -> Result:
    """Check a cluster file offline, against Ray's schema and known traps."""
    from rich.console import Group
    from rich.text import Text

    from ...cluster.check_file import check_file

    problems, warnings = check_file(file)
    verdict = f"{file} passes. Machine types, images and quotas can be checked only by the cloud."
    lines = [Text(f"Problem: {text}", "red") for text in problems]
    lines += [Text(f"Warning: {text}", "yellow") for text in warnings]
    data = {"ok": not problems, "problems": problems, "warnings": warnings}
    return Result(data, Group(*lines, *[verdict] * (not problems)), 2 if problems else 0)


def down(common: Common) -> Result:
    """End the head that `submit` or the dashboard started on this machine. Its runs save first."""
    from ...jobs import local_head

    with common.terminal.progress("Ending the local head"):
        ended = local_head.end()
    return Result(
        {"ended": ended}, "The local head has ended." if ended else "No local head is up."
    )


def dashboard(
    common: Common,
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535)] = 8501,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a password or a login.")
    ] = "127.0.0.1",
) -> Result:
    """Launch, watch and try models in the browser."""
    from ..dashboard_server import serve

    serve(host, port, common.location, common.cluster_address, common.terminal)
    return Result({"url": f"http://{host}:{port}"}, None)
