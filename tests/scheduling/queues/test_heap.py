from hypothesis import given
from hypothesis import strategies as st

from treadle.scheduling.queues.heap import Cursor, Heap

KEYS = st.tuples(st.integers(-1, 1), st.sampled_from([0.0, 0.25, 1.0]))


@given(st.lists(st.tuples(st.integers(0, 15), st.none() | KEYS)))
def test_a_heap_agrees_with_sorting_after_any_puts_and_discards(changes):
    heap, keys = Heap(), {}
    for member, key in changes:
        if key is None:
            heap.discard(member)
            keys.pop(member, None)
        else:
            keys[member] = (*key, member)
            heap.put(member, *keys[member])
        assert heap.first == min(keys, key=keys.get, default=None)
    assert heap.lowest(len(keys)) == sorted(keys, key=keys.get)


def test_a_cursor_meets_each_member_in_order_although_earlier_ones_are_added():
    heap, met = Heap(), []
    for member in range(200):
        heap.put(member, 0, member * 7 % 200, 0)
    cursor = Cursor(heap)
    while (member := cursor.next()) is not None:
        if member >= 0:
            met.append(member)
            heap.put(-1 - member, -1, 0.0, member)
    assert met == sorted(range(200), key=lambda member: member * 7 % 200)
