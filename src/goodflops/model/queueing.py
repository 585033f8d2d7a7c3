"""Work that arrives at random. Load and waits are in units of its mean length."""

import math
from collections.abc import Iterator
from itertools import count, islice


def _waits(load: float) -> Iterator[float]:
    """Of runs of one length, with 1, 2, 3 and so on servers: half of Erlang C's, with Cosmetatos' correction."""
    blocked = 1.0
    for servers in count(1):
        blocked = load * blocked / (servers + load * blocked)
        if (busy := load / servers) >= 1:
            yield math.inf
            continue
        if_random = blocked / (1 - busy * (1 - blocked)) / (servers - load)
        correction = (1 - busy) * (servers - 1) * (math.sqrt(4 + 5 * servers) - 2) / (16 * load)
        yield if_random / 2 * min(1 + correction, 2)


def mean_wait(servers: int, load: float) -> float:
    """
    >>> mean_wait(1, 0.5), mean_wait(2, 2)
    (0.5, inf)
    """
    return math.inf if load >= servers else next(islice(_waits(load), servers - 1, None))


def share_waiting_longer(servers: int, load: float, limit: float) -> float:
    """Of work of exponential length, by Erlang C. Beyond what the servers can do, all of it is late.

    >>> round(share_waiting_longer(2, 1, 0), 4), round(share_waiting_longer(1, 0.5, 2), 4)
    (0.3333, 0.1839)
    """
    from scipy.special import gammaincc

    if not 0 < load < servers:
        return float(load > 0)
    blocked = math.exp(servers * math.log(load) - load - math.lgamma(servers + 1)) / float(gammaincc(servers + 1, load))
    return blocked / (1 - load / servers * (1 - blocked)) * math.exp((load - servers) * limit)


def servers_for(load: float, most_wait: float) -> int:
    # A load this large runs at once in any case, and counting up to it would take long.
    if load > 1e6:
        return math.ceil(load + 3 * math.sqrt(load))
    return next(servers for servers, wait in enumerate(_waits(load), 1) if wait <= most_wait)
