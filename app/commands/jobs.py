"""Commands for Ray jobs and the clusters that run them."""

from typing import Annotated, Any

import typer

from app.commands.frame import Common, Result
from app.terminal import Terminal


def submit(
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
    from app.jobs.request import parse_command

    if "--json" in command:
        common.json, common.terminal = True, Terminal(results_to_stderr=True)
    name, given = parse_command(command)
    common.storage = given.get("storage") or common.storage
    common.address = given.get("address") or common.address
    return run_as_job(name, given, common, detach, id)


def run_as_job(
    name: str, given: dict[str, Any], common: Common, detach: bool = False, id: str | None = None
) -> Result:
    from app.jobs import following
    from app.jobs.connection import connect
    from app.jobs.request import Request

    request = Request.of(name, given, common.chosen_storage, common.json, id, detach)
    api = connect(common.address, common.terminal)
    request.send(api)
    data, status = following.follow(api, request, common.terminal, detach)
    if not (detach and status == 0):
        return Result(data, None, status)
    run = request.run_name
    hint = f" Follow it with `sketchray logs -f {run}`, once it has begun." if run else ""
    return Result(data, f"The job {request.id} is running at {api.url}.{hint}")


def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="For `ray up`, or a RayCluster.")],
    common: Common,
) -> Result:
    """Check a cluster file offline, against Ray's schema and known traps."""
    from rich.console import Group
    from rich.text import Text

    from app.cloud.check import check_file

    problems, warnings = check_file(file)
    verdict = f"{file} passes. Machine types, images and quotas can be checked only by the cloud."
    lines = [Text(f"Problem: {text}", "red") for text in problems]
    lines += [Text(f"Warning: {text}", "yellow") for text in warnings]
    data = {"ok": not problems, "problems": problems, "warnings": warnings}
    return Result(data, Group(*lines, *[verdict] * (not problems)), 2 if problems else 0)


def down(common: Common) -> Result:
    """End the head that `submit` or the dashboard started on this machine. Its runs save first."""
    from app.jobs import head

    with common.terminal.progress("Ending the local head"):
        ended = head.end()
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
    from app.serving import serve

    serve(host, port, common.location, common.address, common.terminal)
    return Result({"url": f"http://{host}:{port}"}, None)
