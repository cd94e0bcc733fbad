"""Commands that try many settings: for accuracy, and for speed."""

from ..launch_options import ProfileOptions, SweepOptions
from ..options import Common
from ..result import Result


def sweep(options: SweepOptions, common: Common) -> Result:
    """Search for the best config. Budget and hardware are each trial's, and --max-cost is all's."""
    from ...sweeps.driver import start
    from ..reports import describe_sweep

    with common.cluster() as cluster:
        sweep = start(options.launch(common.location, cluster.capacity), cluster, common.terminal)
    return describe_sweep(sweep, judge=True)


def profile(options: ProfileOptions, common: Common) -> Result:
    """Measure what more workers or a larger batch would gain, and what an epoch costs."""
    from ...diagnose.profile import start
    from ..reports import describe_profile

    with common.cluster() as cluster:
        found = start(options.launch(common.location, cluster.capacity), cluster, common.terminal)
    return describe_profile(found)
