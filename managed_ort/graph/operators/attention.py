"""Fused attention, and the embeddings that go with it. Each has its rows on the first axis."""

from collections.abc import Sequence
from typing import NamedTuple

from managed_ort.graph.call import Call
from managed_ort.graph.operators.family import MICROSOFT, Family, Operator
from managed_ort.graph.sizes import Size, UnknownError
from managed_ort.graph.values import Value
from managed_ort.metadata.element_types import TensorElementType

_WITH_TWO_CACHES = Operator(rule=None, sized_by=None, in_place=((3, 1), (4, 2)))

FAMILY = Family(
    {
        f"{MICROSOFT}.DecoderMaskedMultiHeadAttention": Operator(
            rule=None, sized_by=None, in_place=((5, 1), (6, 2))
        ),
        f"{MICROSOFT}.PagedAttention": _WITH_TWO_CACHES,
        f"{MICROSOFT}.SparseAttention": _WITH_TWO_CACHES,
        f"{MICROSOFT}.SparsePagedAttention": _WITH_TWO_CACHES,
    }
)


class _Heads(NamedTuple):
    """The sizes of queries, keys or values, in the order that a cache has them."""

    rows: Size
    heads: Size
    length: Size
    width: Size


def _heads(call: Call, position: int, attribute: str) -> _Heads:
    """From `[rows, heads, length, width]`, or from `[rows, length, heads * width]`."""
    value = call.shared(position)
    if value.rank == 4:
        return _Heads(*value.sizes)
    rows, length, hidden = value.sizes
    heads = call.node.integer(attribute)
    return _Heads(rows, heads, length, hidden // heads)


def _present(call: Call, new: _Heads, past: int) -> _Heads:
    """A cache with the new keys or values added."""
    if not call.has(past):
        return new
    return new._replace(length=call.shared(past).sizes[2] + new.length)


def _tensors(call: Call, *shapes: Sequence[Size]) -> list[Value]:
    return [Value(call.shared(0).element_type, tuple(shape)) for shape in shapes]


@FAMILY.rule("Attention", sized_by=None)
def _attention(call: Call) -> Sequence[Value]:
    call.rows_along({0: 0, 1: 0, 2: 0, 4: 0, 5: 0, 6: 0})
    if call.has(3) and call.shared(3).rank == 4:  # a mask with fewer axes has none for the rows
        call.rows_along({0: 0, 3: 0}, may_be_one=[3])
    query = _heads(call, 0, "q_num_heads")
    keys = _present(call, _heads(call, 1, "kv_num_heads"), past=4)
    values = _present(call, _heads(call, 2, "kv_num_heads"), past=5)
    result: Sequence[Size] = query._replace(width=values.width)
    if call.shared(0).rank == 3:
        result = (query.rows, query.length, query.heads * values.width)
    return _tensors(call, result, keys, values, query._replace(width=keys.length))


@FAMILY.rule("MultiHeadAttention", domain=MICROSOFT, sized_by=None)
def _multi_head_attention(call: Call) -> Sequence[Value]:
    if call.has(8) or call.has(9) or call.shared(0).rank != 3 or not call.has(2):
        raise UnknownError("has packed inputs or a shared cache, which no rule covers")
    call.rows_along({0: 0, 1: 0, 2: 0, 4: 0, 5: 0, 6: 0, 7: 0}, may_be_one=[5])
    query = _heads(call, 0, "num_heads")
    keys = _present(call, _heads(call, 1, "num_heads"), past=6)
    values = _present(call, _heads(call, 2, "num_heads"), past=7)
    result = (query.rows, query.length, query.heads * values.width)
    return _tensors(call, result, keys, values)


@FAMILY.rule("Attention", domain=MICROSOFT, sized_by=None)
def _self_attention(call: Call) -> Sequence[Value]:
    call.rows_along({0: 0, 3: 0, 4: 1, 5: 0}, may_be_one=[5])
    return _self_attention_outputs(call, call.shared(0).element_type, past=4)


@FAMILY.rule("QAttention", domain=MICROSOFT, sized_by=None)
def _self_attention_quantized(call: Call) -> Sequence[Value]:
    call.rows_along({0: 0, 5: 0, 8: 1})
    return _self_attention_outputs(call, call.shared(2).element_type, past=8)


def _self_attention_outputs(call: Call, element_type: TensorElementType, past: int) -> list[Value]:
    if call.node.integer("past_present_share_buffer", 0):
        raise UnknownError("has a shared cache, which no rule covers")
    rows, length, _ = call.shared(0).sizes
    widths = call.node.integers("qkv_hidden_sizes")
    hidden = widths[2] if widths else call.shared(1).sizes[1] // 3
    heads = call.node.integer("num_heads")
    total = length + (call.shared(past).sizes[3] if call.has(past) else 0)
    present = Value(element_type, (2, rows, heads, total, hidden // heads))
    return [Value(element_type, (rows, length, hidden)), present]


@FAMILY.rule("GroupQueryAttention", domain=MICROSOFT, sized_by=None, in_place=((3, 1), (4, 2)))
def _group_query_attention(call: Call) -> Sequence[Value]:
    if call.has(16) or call.node.integer("sliding_window_cache", 0):
        raise UnknownError("has ragged queries or a rolling cache, which no rule covers")
    call.rows_along({0: 0, 1: 0, 2: 0, 3: 0, 4: 0, 5: 0, 9: 0, 10: 0}, may_be_one=[10])
    query = call.shared(0)
    rows, length, hidden = query.sizes
    heads = call.node.integer("num_heads")
    cached_heads = call.node.integer("kv_num_heads")
    width = hidden // (heads if call.has(1) else heads + 2 * cached_heads)
    [total] = call.sizes(6)
    if query.axis is not None:
        is_step_or_prompt = call.is_one(length) or call.solver.equal(length, total)
        call.require(is_step_or_prompt, "adds several tokens to a cache only for a single row")
        # For a prompt, the runtime counts from the first row's first position in every row.
        if call.has(9) and call.solver.equal(length, total) is not False:
            call.refuse("gives each prompt the positions of the first row")
    present = Value(query.element_type, (rows, cached_heads, total, width))
    if call.has(3):
        past = call.shared(3)
        has_room = call.solver.at_most(total, past.sizes[2])
        if has_room is None:
            raise UnknownError("has a cache of unknown length")
        size = past.sizes[2] if has_room else total
        present = Value(past.element_type, (rows, cached_heads, size, past.sizes[3]))
    return Value(query.element_type, (rows, length, heads * width)), present, present


@FAMILY.rule("RotaryEmbedding", sized_by=None)
def _rotary_embedding(call: Call) -> Value:
    # Without positions, the tables of cosines and sines have rows of their own.
    call.rows_along({0: 0, 3: 0} if call.has(3) else {0: 0, 1: 0, 2: 0})
    return Value(call.shared(0).element_type, call.shared(0).sizes)


@FAMILY.rule("RotaryEmbedding", domain=MICROSOFT, sized_by=None)
def _rotary_embedding_at_positions(call: Call) -> Value:
    if call.node.integer("is_packed_batching", 0):
        raise UnknownError("has packed inputs, which no rule covers")
    has_one_start = call.shared(1).rank < 2
    call.rows_along({0: 0} if has_one_start else {0: 0, 1: 0})
    return Value(call.shared(0).element_type, call.shared(0).sizes)


@FAMILY.rule("EmbedLayerNormalization", domain=MICROSOFT, sized_by=None)
def _embed_layer_normalization(call: Call) -> Sequence[Value]:
    call.rows_along({0: 0, 1: 0, 7: 0, 8: 0}, may_be_one=[8])
    rows, length = call.shared(0).sizes
    words = call.shared(2)
    embedded = Value(words.element_type, (rows, length, words.sizes[1]))
    return embedded, Value(TensorElementType.INT32, (rows,)), embedded
