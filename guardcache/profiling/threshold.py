"""The hit rate that a run must reach, for `--fail-under` and the pytest plugin."""

from guardcache.profiling.model import Snapshot


def parse_rate(text: str) -> float:
    """A fraction from 0 to 1, given as one ("0.9") or as a percentage ("90%")."""
    number = text.strip()
    is_percentage = number.endswith("%")
    try:
        # Dividing by 100 would round twice, and 33.3% would not be 0.333.
        rate = float(f"{number[:-1].rstrip()}e-2" if is_percentage else number)
    except ValueError:
        raise ValueError(f"a hit rate is written like 0.9 or 90%, not {text!r}") from None
    if 0 <= rate <= 1:
        return rate
    if not is_percentage and 1 < rate <= 100:
        raise ValueError(f"a hit rate is at most 1: write {rate / 100:g} or {rate:g}%")
    raise ValueError(f"a hit rate is from 0 to 1, or from 0% to 100%, not {text!r}")


def shortfall(snapshot: Snapshot, rate: float) -> str | None:
    """One line that says how the profile falls short of `rate`, or None if it does not."""
    real = [cache for cache in snapshot.caches if cache.kind != "watched" and cache.calls]
    counted = real or snapshot.caches
    hits, calls = sum(cache.hits for cache in counted), sum(cache.calls for cache in counted)
    required = f"the required {rate * 100:.10g}%"
    if not calls:
        return f"no cache was called, so there is no hit rate to compare with {required}"
    if hits / calls >= rate:
        return None
    # Rounded down, so that it never reads as if it had been enough.
    reached = 1000 * hits // calls / 10
    return f"the hit rate is {reached:g}% ({hits:,} of {calls:,} calls), under {required}"
