"""`heapq` in the kernel language. The items end up in the same order as in CPython."""

from typing import Any


def _sift_to_root(heap: list[Any], root: int, index: int) -> None:
    item = heap[index]
    while index > root and item < heap[(index - 1) >> 1]:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index] = item


def _sift_to_leaf(heap: list[Any], root: int) -> None:
    """Move the item at `root` to a leaf along the smaller children, and then back into order."""
    item, index, length = heap[root], root, len(heap)
    while 2 * index + 1 < length:
        child = 2 * index + 1
        if child + 1 < length and not heap[child] < heap[child + 1]:
            child += 1
        heap[index] = heap[child]
        index = child
    heap[index] = item
    _sift_to_root(heap, root, index)


def heappush(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _sift_to_root(heap, 0, len(heap) - 1)


def heapreplace(heap: list[Any], item: Any, /) -> Any:
    smallest = heap[0]
    heap[0] = item
    _sift_to_leaf(heap, 0)
    return smallest


def heappop(heap: list[Any], /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: list[Any], item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any], /) -> None:
    for root in reversed(range(len(heap) // 2)):
        _sift_to_leaf(heap, root)
