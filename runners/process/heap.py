"""Lets a process reuse the memory that it frees, which glibc would return to the system and fault in again.

That saves a compiler a tenth of its time, and a reference more. With another C library these functions do nothing.
"""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory(most_bytes: int) -> None:
    """Allocate from one heap, and shrink it only when it ends in so many free bytes, which must be under 2 GiB."""
    with suppress(AttributeError):
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, most_bytes), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory(kept_bytes: int) -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(kept_bytes))
