"""One column of one node as a tally: the weight of each (code, class) that occurs, in order of code.

A missing value counts as the code after the column's last. Where a column has few codes for the size of
the node, the tally comes from a histogram; elsewhere from a radix sort. Both give the same entries.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from distclass.kernels.jit import kernel

CODE, CLASS = 0, 1  # the rows of `entries`
_INSERTION_SORT_ROWS = 12
_WIDEST_DIGIT = 11
DIGIT_VALUES = 2**_WIDEST_DIGIT
BATCH = 32  # rows whose cells are worked out together, while the next are being fetched
_CACHE_LINE = 64


@intrinsic
def _prefetch(typing_context: Any, address: Any = None) -> Any:
    """Ask the processor to start loading this address. It never faults."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), number(0), number(3), number(1)])

    return types.void(types.intp), emit


@kernel
def fill_histograms(
    codes: np.ndarray,
    start: int,
    stop: int,
    sizes: np.ndarray,
    rows: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    histograms: np.ndarray,
) -> None:
    """Neighbouring columns at once: a row is fetched once, and no sum waits for the one before it."""
    address = np.int64(codes.ctypes.data) + start * codes.itemsize
    for first in range(0, len(rows), BATCH):
        batch = min(BATCH, len(rows) - first)
        for at in range(batch):
            # A node's rows are scattered, and waiting for each would be most of the time.
            ahead = address + rows[min(first + at + BATCH, len(rows) - 1)] * codes.strides[0]
            for offset in range(0, (stop - start) * codes.itemsize + 1, _CACHE_LINE):
                _prefetch(ahead + offset)
            row, label = rows[first + at], classes[first + at]
            for slot in range(stop - start):
                column = np.uint64(start + slot)
                value, size = codes[row, column], np.int32(sizes[column])
                code = np.int32(value if value == value else np.float32(size))
                cells[at, slot] = label * (size + 1) + code
        for at in range(batch):
            weight = weights[first + at]
            for slot in range(stop - start):
                histograms[slot, cells[at, slot]] += weight


@kernel
def drain_histogram(
    histogram: np.ndarray, size: int, n_classes: int, entries: np.ndarray, amounts: np.ndarray
) -> int:
    """Move a histogram into the tally, leaving it zero. Returns the number of entries."""
    count = np.uint64(0)
    for code in range(size + 1):
        for label in range(n_classes):
            cell = np.uint64(label * (size + 1) + code)
            amount = histogram[cell]
            histogram[cell] = 0.0
            # Always written and only sometimes kept: a branch here could not be predicted.
            entries[CODE, count], entries[CLASS, count], amounts[count] = code, label, amount
            count += np.uint64(amount > 0.0)
    return np.int64(count)  # type: ignore[return-value]


@kernel
def sort_column(
    codes: np.ndarray, column: int, size: int, rows: np.ndarray, keys: np.ndarray, counts: np.ndarray
) -> int:
    """Sort keys that hold a code above a position in `rows`. Returns the row of `keys` that has them."""
    n = len(rows)
    for position in range(n):
        value = codes[rows[position], np.uint64(column)]
        keys[0, position] = ((np.int64(value) if value == value else size) << 32) | position
    if n <= _INSERTION_SORT_ROWS:
        for position in range(1, n):
            key, place = keys[0, position], position
            while place > 0 and keys[0, place - 1] > key:
                keys[0, place] = keys[0, place - 1]
                place -= 1
            keys[0, place] = key
        return 0
    bits, widest = 1, 4
    while size >> bits:
        bits += 1
    while widest < _WIDEST_DIGIT and (1 << widest) < 2 * n:
        widest += 1
    passes = (bits + widest - 1) // widest
    width = (bits + passes - 1) // passes
    for done in range(passes):
        _radix_pass(keys, done & 1, n, 32 + done * width, width, counts)
    return passes & 1


@kernel
def _radix_pass(keys: np.ndarray, source: int, n: int, shift: int, width: int, counts: np.ndarray) -> None:
    mask = (1 << width) - 1
    for digit in range(mask + 1):
        counts[digit] = 0
    for position in range(n):
        counts[np.uint64((keys[source, position] >> shift) & mask)] += 1
    before = 0
    for digit in range(mask + 1):
        counts[digit], before = before, before + counts[digit]
    for position in range(n):
        key = keys[source, position]
        bucket = np.uint64((key >> shift) & mask)
        keys[1 - source, counts[bucket]] = key
        counts[bucket] += 1


@kernel
def merge_sorted(
    keys: np.ndarray,
    source: int,
    classes: np.ndarray,
    weights: np.ndarray,
    entries: np.ndarray,
    amounts: np.ndarray,
) -> int:
    """Make the tally from sorted keys, whose positions are in order of class. Returns its length."""
    count, last, amount = 0, -1, 0.0
    for place in range(len(classes)):
        code, position = keys[source, place] >> 32, np.uint32(keys[source, place])
        label = classes[position]
        pair = (code << 32) | label
        count += pair != last
        amount = amount * (pair == last) + weights[position]
        entry = np.uint64(count - 1)
        entries[CODE, entry], entries[CLASS, entry], amounts[entry] = code, label, amount
        last = pair
    return count
