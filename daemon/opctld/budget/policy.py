"""Chooses the share of the asked rate that a budget allows. Costs are shares of a CPU's time."""

# What it aims at, as a part of the budget. The rest is for what the calibration cannot see, such
# as the program's refilling of its caches, and spares the rate from following every small change.
_AIM = 0.8
_LOWER_ABOVE = 0.9
# Sampling keeps this part of the budget even if the daemon alone uses up all of it.
_LEAST_FOR_SAMPLES = 0.1
_SMALLEST_RAISE, _SMALLEST_DROP = 1.25, 0.95
# The daemon's work on a sample, at most, in costs of taking one.
_DAEMON_PER_SAMPLE = 4


def fitting_share(budget: float, demand: float, daemon: float) -> float:
    """Return the share of the rate that meets the aim. `demand` is the cost of the full rate."""
    allowed = max(_AIM * budget - daemon, _LEAST_FOR_SAMPLES * budget)
    return min(allowed / demand, 1) if demand else 1


def next_share(share: float, budget: float, demand: float, daemon: float) -> float:
    """Return the share to use next. It is `share`, unless a change is worth a reopening."""
    sampling, fitting = share * demand, fitting_share(budget, demand, daemon)
    if sampling + daemon > _LOWER_ABOVE * budget and fitting < _SMALLEST_DROP * share:
        return fitting
    if not sampling:
        return fitting
    # Some of the daemon's time will grow with the rate. To take it all as fixed would overshoot,
    # and the rate would swing for ever.
    growing = sampling + min(daemon, _DAEMON_PER_SAMPLE * sampling)
    raised = share * (1 + (_AIM * budget - sampling - daemon) / growing)
    raised = min(max(raised, _LEAST_FOR_SAMPLES * budget / demand), 1)
    return raised if raised == 1 or raised >= _SMALLEST_RAISE * share else share
