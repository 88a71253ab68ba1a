"""Sums of products along the lines of two tiles, in blocks that stay in the vector registers.

BLAS would need the lines centred in a copy first, and on a tile its call costs more than the arithmetic.
"""

import math
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner
from bayesmix.runtime.lanes import FUSE, LANES, REGISTER, address, broadcast, folded

# A block's twelve sums and their operands fill the sixteen registers of AVX2.
HEIGHT, _WIDTH = 4, 3


@inner
def cross_products(left: Floats, right: Floats, centres: Floats, size: int, out: Floats) -> None:
    """Write Σ left[i, row] x (right[j, row] - centres[j]) to out[i, j].

    The sum is over `size` rows and their padding, in which `left` must be zero and `right` finite.
    """
    for i in range(0, len(left), HEIGHT):
        for j in range(0, len(right), _WIDTH):
            _block(left, right, centres, out, i, j, size)


def _block(left: Floats, right: Floats, centres: Floats, out: Floats, i: int, j: int, size: int) -> None:
    """The part of `cross_products` that begins at out[i, j]."""
    raise TypeError("Blocks exist only inside kernels.")


@type_callable(_block)
def _type_block(context: Any) -> Any:
    def typer(left: Any, right: Any, centres: Any, out: Any, i: Any, j: Any, size: Any) -> Any:
        return types.none if left.layout == right.layout == "C" else None

    return typer


@lower_builtin(_block, *[types.Array] * 4, *[types.intp] * 3)
def _lower_block(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit one loop for each shape that a block can have, so that those at the edges waste nothing."""
    (i, j, size), word = values[4:], cgutils.intp_t

    def at(array: int, *index: Any, width: int = 1) -> Any:
        kinds = signature.args[array], *[types.intp] * len(index)
        return address(context, builder, kinds, (values[array], *index), width)

    def has_lines(array: int, first: Any, count: int, most: int) -> Any:
        shape = context.make_array(signature.args[array])(context, builder, values[array]).shape
        left = builder.sub(builder.extract_value(shape, 0), first)
        return builder.icmp_signed(">=" if count == most else "==", left, word(count))

    for height, width in product(range(1, HEIGHT + 1), range(1, _WIDTH + 1)):
        with builder.if_then(builder.and_(has_lines(0, i, height, HEIGHT), has_lines(1, j, width, _WIDTH))):
            lefts = [builder.add(i, word(a)) for a in range(height)]
            rights = [builder.add(j, word(b)) for b in range(width)]
            # A small block takes several registers of rows at a time, or each sum would wait for itself.
            rows = REGISTER * min(LANES // REGISTER, 2 ** int(math.log2(HEIGHT * _WIDTH / height / width)))
            zero = ir.VectorType(ir.DoubleType(), rows)(None)
            centres = [broadcast(builder, builder.load(at(2, b)), rows) for b in rights]
            sums = [cgutils.alloca_once_value(builder, zero) for _ in range(height * width)]
            with cgutils.for_range_slice(builder, word(0), size, word(rows)) as (row, _):
                weights, cells = (
                    [builder.load(at(side, line, row, width=rows), align=8) for line in lines]
                    for side, lines in enumerate([lefts, rights])
                )
                gaps = [builder.fsub(*pair) for pair in zip(cells, centres, strict=True)]
                for slot, pair in zip(sums, product(weights, gaps), strict=True):
                    term = builder.fmul(*pair, flags=FUSE)
                    builder.store(builder.fadd(builder.load(slot), term, flags=FUSE), slot)
            totals = _totals(builder, [folded(builder, builder.load(slot), REGISTER) for slot in sums])
            for total, place in zip(totals, product(lefts, rights), strict=True):
                builder.store(total, at(3, *place))
    return context.get_dummy_value()


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """Each vector's sum. Two vectors are folded into one at each step, which halves the shuffles."""
    count, mask, run = len(vectors), ir.VectorType(ir.IntType(32), REGISTER), REGISTER
    while run := run // 2:
        lows = [lane for lane in range(2 * REGISTER) if lane // run % 2 == 0]
        halves = mask(lows), mask([lane + run for lane in lows])
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [builder.fadd(*(builder.shuffle_vector(*pair, half) for half in halves)) for pair in pairs]
    places = (divmod(index, REGISTER) for index in range(count))
    return [builder.extract_element(vectors[which], ir.IntType(32)(lane)) for which, lane in places]
