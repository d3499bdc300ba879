"""Cases for managed_ort/graph/operators/attention.py."""

import numpy as np

from tests.graph.cases.common import case, scale, zero
from tests.graph.random_graphs import MS, ROWS


def heads(g, rows, length):
    return g.tensor([rows, 2, length, 8], usual=0, batched=0.95)


def hidden(g, rows, length, width=16):
    return g.tensor([rows, length, width], usual=0, batched=0.95)


def attention_sizes(g):
    """The rows, the new tokens and the past tokens."""
    return g.pick(ROWS, ROWS, ROWS, 1), g.pick(1, 2, ROWS), g.pick(0, 0, 2)


@case("Attention")
def attention(g, op):
    g.opset = 23
    rows, new, past = attention_sizes(g)
    make = g.pick(heads, hidden)
    mask = g.tensor([*g.pick([], [1], [rows], [1, 1], [rows, 1]), new, new + past], usual=0)
    caches = [heads(g, rows, past) for _ in range(2 if past else 0)]
    counts = {"q_num_heads": 2, "kv_num_heads": 2} if make is hidden else {}
    inputs = [make(g, rows, new) for _ in range(3)]
    outputs = 3 if past else 1
    return g.op(op, *inputs, mask, *caches, is_causal=g.pick(0, 1), outputs=outputs, **counts)


def padding_mask(g, rows, total):
    lengths = g.tensor([rows], "i4", (1, total + 1))
    return g.pick(None, lengths, g.tensor([rows, total], "i4", (0, 2), usual=0))


@case("MultiHeadAttention", MS)
def multi_head_attention(g, op):
    rows, new, past = attention_sizes(g)
    inputs = [hidden(g, rows, new) for _ in range(3)]
    bias = g.pick(None, g.tensor([g.pick(rows, 1), 2, new, new + past], usual=0))
    caches = [heads(g, rows, past) for _ in range(2 if past else 0)]
    mask = padding_mask(g, rows, new + past)
    return g.op(op, *inputs, None, mask, bias, *caches, num_heads=2, outputs=3 if past else 1)


@case("Attention QAttention", MS)
def self_attention(g, op):
    rows, new, past = attention_sizes(g)
    mask = padding_mask(g, rows, new + past)
    cache = g.tensor([2, rows, 2, past, 8]) if past else None
    more = {"num_heads": 2, "unidirectional": g.pick(0, 1), "outputs": 2 if past else 1}
    if "QAttention" not in op:
        weights = g.weight([16, 48]), g.weight([48])
        return g.op(op, hidden(g, rows, new), *weights, mask, cache, **more)
    x = g.tensor([rows, new, 16], "u1", usual=0)
    weights = g.weight([16, 48], "u1"), g.weight([48]), scale(g), scale(g)
    return g.op(op, x, *weights, mask, zero(g), zero(g), cache, **more)


@case("GroupQueryAttention", MS)
def group_query_attention(g, op):
    rows, new, past = attention_sizes(g)
    total = new + past
    inputs = [hidden(g, rows, new, 32) for _ in range(3)]
    caches = [g.tensor([rows, 2, past, 16], usual=0, batched=0.95) for _ in range(2)]
    last = g.tensor([rows], "i4", (new - 1 if past else 0, total))
    length = g.fed(np.array(total, np.int32), None)
    tables = g.weight([16, 8]), g.weight([16, 8])
    positions = g.pick(None, g.tensor([rows, new], "i8", (0, 8), usual=0))
    counts = {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1}
    y, *presents = g.op(op, *inputs, *caches, last, length, *tables, positions, outputs=3, **counts)
    # On runtime 1.24, the result for a token that the caller has masked out is arbitrary.
    tokens = g.constant(np.arange(new).reshape(-1, 1), "i4")
    is_masked = g.op("Greater", tokens, g.op("Unsqueeze", last, g.integers(1, 2)))
    return [g.op("Where", is_masked, g.constant(0, "f"), y), *presents]


@case("RotaryEmbedding")
@case("RotaryEmbedding", MS)
def rotary_embedding(g, op):
    g.opset = 23
    rows, new, _ = attention_sizes(g)
    x = heads(g, rows, new)
    positions = g.tensor([rows, new], "i8", (0, 5), usual=0)
    tables = g.weight([8, 4]), g.weight([8, 4])
    if MS in op:
        return g.op(op, x, g.pick(positions, g.integers(2)), *tables)
    if g.chance(0.5):
        return g.op(op, x, *tables, positions)
    return g.op(op, x, hidden(g, rows, new, 4), hidden(g, rows, new, 4))


@case("EmbedLayerNormalization", MS)
def embed(g, op):
    ids = g.x(2, 0, "i4", (0, 2))
    segments, mask = (g.tensor(ids.shape, "i4", (0, 2), usual=0) for _ in range(2))
    weights = [g.weight(shape) for shape in ([8, 4], [8, 4], [8, 4], [4], [4])]
    positions = g.pick(None, g.tensor([g.pick(1, ids.shape[0]), ids.shape[1]], "i4", (0, 8)))
    return g.op(op, ids, segments, *weights, mask, positions, outputs=2)
