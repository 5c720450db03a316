"""What the terminal and the HTML report say alike."""

from guardcache.profiling.model import CacheProfile

GOOD_RATE = 0.9
ENOUGH_CALLS = 10


def verdict(watched: CacheProfile) -> str:
    """Whether the arguments of a watched function are steady enough to compile it for them."""
    if watched.calls < ENOUGH_CALLS:
        return "too few calls"
    if watched.hit_rate >= GOOD_RATE:
        return "stable"
    for advice in watched.advice:
        if watched.hit_rate_with(advice) >= GOOD_RATE:
            if advice.subjects == ("max_entries",):
                return "stable in a larger cache"
            return f"stable but for {', '.join(advice.subjects)}"
    return "unstable"


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
