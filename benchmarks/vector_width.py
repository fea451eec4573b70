"""Counts the vector instructions that the hot kernels compute with, by their width. For x86.

    python -m benchmarks.vector_width [--cpu NAME]

It compiles all kernels anew, since numba shows no assembly of cached ones. With --cpu, the code for that processor
is read, and this one must be able to run it. The exit status is 1 if one of them has none of 256 bits or more.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

HOT = [
    "gbm._score",
    "knn.manhattan._byte_bounds",
    "knn.manhattan._float_bounds",
    "knn.rank._gap",
    "knn.rank.rank_candidates",
    "naive_bayes._squared_deviations",
    "svm.functions._exponents",
    "svm.functions._products_to_distances",
    "svm.smo._iterate",
    "svm.smo._last_place",
    "svm.smo.subtract_rows",
    "moments.accumulate",
    "dense._scale",
]
_PACKED_ARITHMETIC = re.compile(r"^\tv(?!.*(?:mov|broadcast|xor|extract))(?:p\w+|\w+p[sd])\t.*", re.M)


def widths(assembly: str) -> Counter[int]:
    own = assembly.partition(".Lfunc_end0")[0]  # what follows is its wrapper, and what it calls
    return Counter(
        512 if "zmm" in line else 256 if "ymm" in line else 128 for line in _PACKED_ARITHMETIC.findall(own)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cpu", help="as LLVM names it, such as haswell or skylake-avx512")
    if cpu := parser.parse_args().cpu:
        os.environ.update(NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        from deploy.compile import tables
        from distclass.model import fitting

        fitting.compile_members = lambda *_: None  # its helpers would leave us their kernels cached
        tables(Path(folder))
    scalar = False
    for name in HOT:
        module, _, function = f"distclass.kernels.{name}".rpartition(".")
        found = sum(map(widths, getattr(sys.modules[module], function).inspect_asm().values()), Counter())
        print(f"{name:38}", *(f"{found[bits]:4} of {bits} bits" for bits in (512, 256, 128)))
        scalar |= not (found[512] or found[256])
    sys.exit(scalar)


if __name__ == "__main__":
    main()
