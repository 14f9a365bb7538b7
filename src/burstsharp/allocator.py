"""The tuning of glibc's allocator for large images. With another C library, nothing happens."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # see mallopt(3)
_THREAD_HEAP_BYTES, _MAX_MMAP_THRESHOLD_BYTES = 64 << 20, 32 << 20  # glibc's, on 64-bit systems


def retain_freed_memory() -> None:
    """Make glibc reuse freed arrays, instead of returning each to the kernel and faulting it in again.

    Those page faults take up to a tenth of a large image's time. The setting lasts for the whole process,
    so only the command line makes it.
    """
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)


def release_freed_memory() -> None:
    """Return what glibc has retained to the kernel, before larger arrays that cannot reuse it."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(ctypes.c_size_t(0))
