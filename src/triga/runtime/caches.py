"""Bounded caches that cost a plain look-up in a dict."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
CACHE_LIMIT = 1024


def keep(cache: dict[K, V], key: K, value: V, limit: int = CACHE_LIMIT) -> V:
    """Put a value in a cache, which starts afresh if it has grown too large."""
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value
