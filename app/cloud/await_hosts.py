"""Wait until all machines of an SSH cluster have joined its head, or one's set-up has failed.

`ray up` runs this last, on the head:  python -m app.cloud.await_hosts HEAD:PORT MACHINES
"""

import argparse
import sys
import time

from ..cluster.autoscaler import AutoscalerLog


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the head's HOST:PORT")
    parser.add_argument("machines", type=int, help="how many to wait for, with the head")
    given = parser.parse_args()

    log = AutoscalerLog(given.address, from_the_start=True)

    import ray

    reported = 0
    with ray.init(given.address, log_to_driver=False, logging_level="ERROR"):
        while (joined := sum(node["Alive"] for node in ray.nodes())) < given.machines:
            if joined != reported:
                print(f"{joined} of {given.machines} machines are up. Setting up the others.")
                reported = joined
            if cause := log.setup_failure():
                sys.exit(f"{cause} Fix that and run `ray up` again, or end it with `ray down`.")
            time.sleep(0.5)
    print(f"{joined} of {given.machines} machines are up.")


if __name__ == "__main__":
    main()
