"""The process that carries out the Python API's requests.

Ray reads its address and token when it is imported, and TensorFlow takes its GPUs for good. The
caller may have done both already, so no cluster is ever started or joined in its process.

A request comes as a line of standard input. All else leaves as notices, on standard error.
"""

import signal
import sys


def main() -> None:
    # A request to end waits through the imports, until it can be answered.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    from ..console.endings import failure_or
    from ..console.terminal import Terminal
    from ..execute.dispatch import execute_and_report
    from ..jobs.connection import must_be_a_job
    from ..jobs.follow import run_as_job
    from ..requests.kinds import request_from_json
    from ..requests.results import Outcome, dump_outcome

    request = request_from_json(sys.stdin.readline())
    terminal = Terminal(sends_notices=True)

    def report(outcome: Outcome | None) -> int:
        assert outcome is not None
        terminal.send_notice("outcome", dump_outcome(outcome))
        terminal.flush()
        return 0

    if must_be_a_job(request):
        report(failure_or(lambda: run_as_job(request, terminal).outcome))
    else:
        execute_and_report(request, terminal, report)


if __name__ == "__main__":
    main()
