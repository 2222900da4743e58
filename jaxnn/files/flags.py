"""Running counts over long arrays of Booleans. NumPy's own go flag by flag; these take 64 at a time."""

import numpy as np


def count_before(flags: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """How many flags are set before each of the positions."""
    words = _pack(flags)
    word = positions >> 6
    through_word = np.cumsum(np.bitwise_count(words), dtype=np.int64)[word]
    from_position = np.bitwise_count(words[word] >> (positions & 63).astype(np.uint64))
    return through_word - from_position


def is_odd_so_far(flags: np.ndarray) -> np.ndarray:
    """Whether an odd number of flags is set up to and including each position."""
    words = _pack(flags)
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    is_odd_before = np.logical_xor.accumulate(words[:-1] >> 63 == 1)
    words[1:] ^= is_odd_before * np.uint64(2**64 - 1)
    return np.unpackbits(words.view(np.uint8), count=len(flags), bitorder="little").view(bool)


def _pack(flags: np.ndarray) -> np.ndarray:
    packed = np.packbits(flags, bitorder="little")
    words = np.zeros(len(packed) // 8 + 1, "<u8")
    words.view(np.uint8)[: len(packed)] = packed
    return words
