"""The fused operators of transformers. A name that starts with ms: is of com.microsoft."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common import Array

from . import layers
from .draft import Draft, Size, Value, at, fixed, merged, table
from .values import BOOL, F16, F32, I32, I64, U8, Type

TYPES = (F32, F16)
PLACES = 16


def _plus(g: Draft, a: Size, b: Size) -> Size:
    return merged([at(a, run) + at(b, run) for run in range(g.runs)])


def _states(g: Draft, ranks: tuple[int, int] = (3, 3)) -> Value:
    return g.pick(TYPES, ranks)


def _gelu(g: Draft, operator: str) -> None:
    x = _states(g, (1, 3))
    has_bias = operator == "ms:BiasGelu" or (operator == "ms:FastGelu" and g.chance())
    alpha = g.maybe(1.0, 0.5) if operator == "ms:QuickGelu" else None
    g.node(operator, x, g.weights(x.dtype, x.shape[-1]) if has_bias else None, alpha=alpha)


def _fused_matmul(g: Draft, operator: str) -> None:
    a, turns_a, turns_b = _states(g, (2, 4)), g.flag(), g.flag()
    sides = [a.shape[-2 if turns_a else -1], g.size(1, 7)][:: -1 if turns_b else 1]
    b = g.tensor(a.dtype, [*g.one([], a.shape[:-2]), *sides])
    g.node(operator, a, b, transA=turns_a, transB=turns_b, alpha=g.maybe(0.125, -2.0))


def _skip_norm(g: Draft, operator: str) -> None:
    x, is_simple = _states(g, (2, 3)), "Simplified" in operator
    width = x.shape[-1]
    skip = g.tensor(x.dtype, g.one(x.shape, x.shape, x.shape[-2:]), constant=0.1)
    optional = [g.maybe(g.weights(x.dtype, width)) for _ in range(1 if is_simple else 2)]
    for run in range(g.runs * (not is_simple)):
        total = x.arrays[run] + skip.arrays[run] + (optional[1].arrays[run] if optional[1] else 0)
        layers.require_spread([total], (-1,))
    operands = [x, skip, g.weights(x.dtype, width, reach=2), *optional]
    g.multiple(operator, [True, False, False, g.chance()], *operands, epsilon=layers.epsilon(g))


def _padding_mask(g: Draft, batch: Size, length: Size) -> Value:
    """Ones and then zeroes, with at least one 1."""

    def make(run: int) -> Array:
        kept = g.numbers.integers(1, at(length, run), (at(batch, run), 1), endpoint=True)
        return np.asarray(np.arange(at(length, run)) < kept)

    return g.each(make, I32)


def _embed_norm(g: Draft, operator: str) -> None:
    batch, length, width = g.size(1, 3), g.size(1, 7), g.one(8, 13)
    has_segments, shape = g.chance(), [batch, length]
    operands = [
        g.tensor(I32, shape, (0, 10), constant=0),
        g.tensor(I32, shape, (0, 1), constant=0) if has_segments else None,
        g.weights(F32, 11, width),
        g.weights(F32, 8, width),
        g.weights(F32, 2, width) if has_segments else None,
        g.weights(F32, width, reach=2),
        g.weights(F32, width),
        g.maybe(_padding_mask(g, batch, length)),
        g.tensor(I32, shape, (0, 7)) if g.chance(0.3) else None,
    ]
    g.multiple(operator, g.one(2, 3), *operands, epsilon=layers.epsilon(g))


def _tables(g: Draft, dtype: Type, *shape: Size) -> list[Value]:
    return [g.weights(dtype, *shape) for _ in ("cosines", "sines")]


def _rotary(g: Draft, operator: str) -> None:
    batch, length, heads, size = g.size(1, 2), g.size(1, 5), g.between(1, 3), g.one(2, 4, 8)
    shape = g.one([batch, length, heads * size], [batch, heads, length, size])
    x, part = g.shaped(TYPES, *shape), g.one(None, None, 2, size)
    half, positions = (part or size) // 2, g.tensor(I64, [batch, length], (0, PLACES - 1))
    settings = {"interleaved": g.flag(), "rotary_embedding_dim": part}
    if operator.startswith("ms:"):
        # One position is that of the first token.
        positions = g.one(positions, positions, g.tensor(I64, [1], (0, 8)))
        count = heads if part or g.chance() else None
        g.node(
            operator, x, positions, *_tables(g, x.dtype, PLACES, half), num_heads=count, **settings
        )
        return
    settings["num_heads"] = heads if x.rank == 3 else None
    if g.chance(0.7):
        g.node(operator, x, *_tables(g, x.dtype, PLACES, half), positions, **settings)
    else:
        g.node(operator, x, *_tables(g, x.dtype, batch, length, half), **settings)


def _inputs(g: Draft, dtype: Type, *shapes: Sequence[Size]) -> list[Value]:
    return [g.tensor(dtype, shape, (-1.5, 1.5), constant=0) for shape in shapes]


def _attention(g: Draft, operator: str) -> None:
    dtype, batch, length = g.type(TYPES), g.size(1, 2), g.size(1, 5)
    kv_heads, size, value_size = g.between(1, 2), g.one(2, 4, 5), g.one(3, 4)
    heads, is_causal = kv_heads * g.between(1, 3), g.flag()
    fresh = length if is_causal else g.size(1, 5)
    parts = [(heads, length, size), (kv_heads, fresh, size), (kv_heads, fresh, value_size)]
    settings: dict[str, Any] = {
        "is_causal": is_causal,
        "scale": g.maybe(0.25),
        "softcap": g.maybe(0.0, 2.0),
    }
    if g.chance():
        operands = _inputs(g, dtype, *([batch, *part] for part in parts))
    else:
        operands = _inputs(g, dtype, *([batch, n, count * each] for count, n, each in parts))
        settings |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    past = g.maybe(g.size(1, 4))
    total, mask = _plus(g, fresh, past or 0), None
    lead: list[Size] = g.one([], [1, 1], [batch, 1], [batch, heads])
    shape = [*lead, length, total]
    if g.chance(0.3):
        mask = g.tensor(dtype, shape)
    elif g.chance(0.4):
        # The first key stays visible, since a row with no key has no agreed result.
        def visible(run: int) -> Array:
            sizes = [at(each, run) for each in shape]
            return np.asarray((g.numbers.random(sizes) < 0.6) | (np.arange(sizes[-1]) == 0))

        mask = g.each(visible, BOOL, 0.3)
    caches = [[batch, kv_heads, past, each] for each in (size, value_size)] if past else []
    g.multiple(operator, 3 if past else 1, *operands, mask, *_inputs(g, dtype, *caches), **settings)


def _group_query(g: Draft, operator: str) -> None:
    dtype, kv_heads, rotates = g.type(TYPES), g.between(1, 2), g.chance()
    heads, size = kv_heads * g.between(1, 3), 16 if rotates else g.one(8, 16)
    length, past = g.size(1, 4), g.size(0, 5)
    is_prompt_or_step = all(at(past, n) == 0 or at(length, n) == 1 for n in range(g.runs))
    batch, total = g.between(1, 2) if is_prompt_or_step else 1, _plus(g, length, past)
    widths = [heads * size, kv_heads * size, kv_heads * size]
    is_packed = g.chance(0.3)
    shapes = [[batch, length, width] for width in ([sum(widths)] if is_packed else widths)]
    operands: list[Value | None] = [*_inputs(g, dtype, *shapes), *[None] * (2 * is_packed)]
    operands += _inputs(g, dtype, *[[batch, kv_heads, past, size]] * 2)
    operands.append(g.each(lambda run: [at(total, run) - 1] * batch, I32))
    operands.append(g.each(lambda run: at(total, run), I32))
    settings: dict[str, Any] = {"scale": g.maybe(0.25), "softcap": g.one(None, None, 0.0, 2.0)}
    settings["local_window_size"] = g.one(None, None, -1, 2)
    if rotates:
        operands += _tables(g, dtype, PLACES, size // 2)
        settings |= {"do_rotary": 1, "rotary_interleaved": g.flag()}
    g.multiple(operator, 3, *operands, num_heads=heads, kv_num_heads=kv_heads, **settings)


def _key_mask(g: Draft, batch: Size, total: Size) -> Value | None:
    lengths = g.each(lambda run: g.several(at(batch, run), 1, at(total, run)), I32)
    return g.one(None, None, _padding_mask(g, batch, total), lengths)


def _multi_head(g: Draft, operator: str) -> None:
    batch, length, heads, size = g.size(1, 2), g.size(1, 5), g.between(1, 3), g.one(2, 4, 5)
    is_causal, past, width = g.flag(), g.maybe(g.size(1, 4)), heads * size
    fresh = length if is_causal or past else g.size(1, 5)
    total = _plus(g, fresh, past or 0)
    operands = [
        *_inputs(g, F32, *([batch, n, width] for n in (length, fresh, fresh))),
        g.maybe(g.weights(F32, 3 * width)),
        _key_mask(g, batch, total),
        g.tensor(F32, [g.one(1, batch), heads, length, total]) if g.chance(0.3) else None,
        *_inputs(g, F32, *([[batch, heads, past, size]] * 2 if past else [])),
    ]
    settings = {"num_heads": heads, "unidirectional": is_causal, "scale": g.maybe(0.25)}
    g.multiple(operator, 3 if past else 1, *operands, **settings)


def _packed_attention(g: Draft, operator: str) -> None:
    x = g.tensor(F32, [g.size(1, 2), g.size(1, 5), g.one(3, 4, 8)], (-1.5, 1.5), constant=0)
    (batch, length, width), heads, size = x.shape, g.between(1, 3), g.one(2, 4)
    past = g.size(1, 4) if g.chance(0.3) else None
    widths = [heads * size, heads * size, heads * (size if past else g.one(size, 3))]
    total = _plus(g, length, past or 0)
    operands = [
        g.weights(F32, width, sum(widths), reach=0.5),
        g.weights(F32, sum(widths)),
        _key_mask(g, batch, total),
        g.tensor(F32, [2, batch, heads, past, size], constant=0) if past else None,
        g.tensor(F32, [batch, heads, length, total]) if not past and g.chance(0.3) else None,
    ]
    settings = {"num_heads": heads, "unidirectional": g.flag(), "scale": g.maybe(0.25)}
    sizes = widths if widths[0] != widths[2] else None
    g.multiple(operator, 2 if past else 1, x, *operands, qkv_hidden_sizes=sizes, **settings)


def _n_bits(g: Draft, operator: str) -> None:
    x = g.shaped(TYPES, *g.one([], [g.size(1, 2)]), g.size(1, 5), g.one(16, 32, 48, 40, 64))
    depth, columns = fixed(x.shape[-1]), g.one(1, 3, 8)
    bits, block = g.one(4, 4, 4, 8), g.one(16, 32)
    blocks = -(-depth // block)
    packed = g.tensor(U8, [columns, blocks, block * bits // 8], (0, 255), constant=1)
    is_flat = g.chance()
    shape, zero_shape = (
        [columns * n] if is_flat else [columns, n] for n in (blocks, -(-blocks * bits // 8))
    )
    scales = g.tensor(x.dtype, shape, (0.01, 0.1) if bits == 4 else (0.001, 0.01), constant=1)
    zeroes = g.maybe(g.tensor(U8, zero_shape, (0, 255), constant=1))
    bias = g.weights(x.dtype, columns) if g.chance(0.3) else None
    g.node(
        operator,
        x,
        packed,
        scales,
        zeroes,
        None,
        bias,
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )


RECIPES = [
    *table(_gelu, "ms:BiasGelu ms:FastGelu ms:QuickGelu ms:Gelu", 0.5, since=12),
    *table(_fused_matmul, "ms:FusedMatMul", 0.8, since=12),
    *table(_skip_norm, "ms:SkipLayerNormalization ms:SkipSimplifiedLayerNormalization", since=12),
    *table(_embed_norm, "ms:EmbedLayerNormalization", 0.8, since=12),
    *table(_rotary, "RotaryEmbedding ms:RotaryEmbedding", 1.5, since=12),
    *table(_attention, "Attention", 3),
    *table(_group_query, "ms:GroupQueryAttention", 2, since=12),
    *table(_multi_head, "ms:MultiHeadAttention", 1.5, since=12),
    *table(_packed_attention, "ms:Attention", 1.2, since=12),
    *table(_n_bits, "ms:MatMulNBits", 1.2, since=12),
]
