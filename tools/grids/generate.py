#!/usr/bin/env python3
"""Prints src/weights/grids.c from the tables in the `gguf` package:

tools/grids/generate.py > src/weights/grids.c
"""

import numpy as np
from gguf import quants

TYPES = [quants.IQ1_S, quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S]
LINE_ENTRIES = 13

HEAD = """\
// Written by tools/grids/generate.py from the tables of the `gguf` Python package (MIT licence, by the ggml
// authors). The grids were designed by Iwan Kawrakow for llama.cpp, and are part of the GGUF format.
#include "weights/grids.h"

// clang-format off"""


def pack(magnitudes: list[int]) -> int:
    """One entry, as WeightGrid lays it out."""
    return sum(magnitude << (at % 4 * 4 + at // 4 * 2) for at, magnitude in enumerate(magnitudes))


def main() -> None:
    print(HEAD)
    for kind in TYPES:
        kind.init_grid()  # type: ignore[no-untyped-call]
        assert kind.grid is not None and kind.grid_map is not None
        magnitudes = np.searchsorted(kind.grid_map, kind.grid[0, 0])
        entries = [f"0x{pack(row):04x}," for row in magnitudes.tolist()]
        print(f"\nconst uint16_t {kind.__name__}_ENTRIES[{len(entries)}] = {{")
        for first in range(0, len(entries), LINE_ENTRIES):
            print("    " + " ".join(entries[first : first + LINE_ENTRIES]))
        print("};")


if __name__ == "__main__":
    main()
