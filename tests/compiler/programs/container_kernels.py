"""Kernels with lists, sets, dicts, `print`, `:=` and None. A parameter's name selects its value."""

import heapq
from collections import Counter, defaultdict, deque

import numpy as np


def _append_item(items, value):
    items.append(value)


def edit_static_list(values):
    items = []
    alias = items
    _append_item(items, values[0])
    alias.extend([values[1], 2.0])
    items.insert(0, 5.0)
    items[1] += 1
    items += [values[3]]
    last = items.pop()
    del items[0]
    levels, shape = [values], []
    for level in range(6):
        levels.append(levels[-1][::2] * 2)
        shape.append(level % 2 + 1)
    return np.array(alias), last, items[::-1], levels, np.zeros(shape)


def record_history(values, count):
    sums, frames, state = [], [values], values
    total, previous = 0.0, None
    for step in range(count):
        state = state * 0.9
        state[0] = step
        if step > 10:
            total += sums[-10] + max(sums) - previous
        sums.append(previous := state.sum())
        frames.append(state)
    arrays = np.array(sums), np.stack(frames, axis=1), np.concatenate(frames), np.vstack(frames)
    return arrays, sums, frames, sums[2:7], np.mean(sums), total


def fill_region(mask):
    seen, stack, cells = np.zeros(mask.shape, bool), [(4, 4)], []
    while stack:
        row, column = stack.pop()
        if 0 <= row < len(mask) and 0 <= column < len(mask) and not seen[row, column]:
            seen[row, column] = True
            cells.append((row, column))
            if mask[row, column]:
                stack.extend([(row + 1, column), (row, column - 1), (row - 1, column)])
    return np.array(cells), cells, np.array([cell for cell in cells if cell[0] > 99])


def search_graph(labels, targets):
    neighbors = [[] for _ in range(12)]
    for source, target in zip(labels, targets, strict=True):
        neighbors[source].append(target)
    distances, queue = [-1] * 12, deque([0])
    distances[0] = 0
    while queue:
        node = queue.popleft()
        for neighbor in neighbors[node]:
            if distances[neighbor] < 0:
                distances[neighbor] = distances[node] + 1
                queue.append(neighbor)
    order = [0]
    for node in order:
        order += [neighbor for neighbor in neighbors[node][:1] if neighbor not in order]
    return distances, neighbors, np.array(order)


def share_lists(values):
    first, second, rows = [], [values[0]], []
    for value in values:
        _append_item(first if value > 0 else second, value)
    for index in range(20):
        rows.append(row := [index, index])
        row[0] = -index
    frontier, sizes = [1], []
    while frontier:
        frontier = [2 * node + side for node in frontier for side in (0, 1) if node < 9]
        sizes.append(len(frontier))
    doubled, head = [1], 0
    while head < len(doubled):
        if doubled[head] < 50:
            doubled.append(2 * doubled[head])
        head += 1
    return first, second, np.array(rows), sizes, doubled


def edit_stored_list(labels, count):
    items = list(range(count))
    for label in labels.tolist():
        if label % 4 == 0:
            items.insert(label - 5, label)
        elif label % 4 == 1:
            items.pop(label)
        elif label in items:
            items.remove(label)
        else:
            items[-2] = items.count(3) + items.index(items[4])
    others = items + [1, 2]  # noqa: RUF005
    others.reverse()
    others[2:5] = [7]
    del others[-3:]
    items.extend(items)
    return items * 2, others, items == others, items[::-2], [0] * labels[0], labels[others[:1]]


def slide_window(rows):
    window, outputs, parts, recent = [], [], [], deque(maxlen=3)
    for row in rows:
        window.append(row * 2)
        recent.append(row[0])
        parts.append(row[row > 0])
        if len(window) > 4:
            oldest = window.pop(0)
            outputs.append(oldest + window[0] + sum(recent))
        window[0], window[-1] = window[-1], window[0]
    return np.array(outputs), window, recent, parts, np.concatenate(parts)


def sort_pairs(labels, values):
    pairs = [(label, value) for label, value in zip(labels, values, strict=True) if value > 0]
    heap = pairs.copy()
    heapq.heapify(heap)
    heapq.heappush(heap, (labels[0], values[0]))
    heapq.heapreplace(heap, pairs[1])
    by_label = sorted(pairs, key=lambda pair: pair[0], reverse=True)
    pairs.sort()
    extremes = min(pairs), max(pairs, key=lambda pair: pair[1])
    return pairs, by_label, extremes, heapq.heappop(heap), heapq.heappushpop(heap, pairs[3]), heap


def count_labels(labels, targets):
    counts, edges = {}, set()
    for label, target in zip(labels, targets, strict=True):
        counts[label] = counts.get(label, 0) + 1
        edges.add((label, target))
        edges.discard((target, label))
    for label in list(counts):
        if label % 3 == 0:
            del counts[label]
    return counts, list(counts.values()), max(counts, key=counts.get), edges, len(edges)


def group_labels(labels):
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        groups[label].append(index)
    common = set(labels[:9].tolist()) & {1, 2, 3, 10}
    return groups, groups.get(50), Counter(labels).most_common(3), sorted(common), sum(common)


def _find_above(values, threshold):
    for index in range(len(values)):
        if values[index] > threshold:
            return index
    return None


def select_optional(values, rows):
    smallest = total = None
    for value in values:
        if (doubled := value * 2) > 1 and (smallest is None or doubled < smallest):
            smallest = doubled
    for row in rows:
        if row[0] > 1:
            total = row if total is None else total + row
    found, missing = _find_above(values, 1.0), _find_above(values, 9.0)
    running = 0.0
    sums = [running := running + value for value in values]
    return smallest + 1, total, values[found], missing, missing or 7, sums, running


def print_progress(values, count):
    items = [1]
    label = f"{items}"
    items.append(2)
    print("start", count, values[:3], (1, values[0]), None, values.dtype, label, items)
    for index in range(count):
        if values[index] > 0.5:
            text = "%5.2f|%d" % (values[index], index)  # noqa: UP031
            print(f"{index=:3d} {values[index]:.3f} {values[index]!r}", text, sep=";", end="!\n")
    print("{} {real:>{}}".format(count, 8, real=2.5), "-" * 3 + str(values[1]), repr(values[2]))
    print("positive" if values[0] > 0 else f"{values[0]:+.1f}")
    print(format(values[0], "e"), ", ".join(f"{value:.1f}" for value in values[:2]))


def raise_errors(labels, choice):
    items, table, largest = [], {}, None
    for label in labels:
        if label > 100:
            items.append(label)
            largest = label
        table[label] = 1.0
    if choice == 0:
        items.pop()
    elif choice == 1:
        return table[100]
    elif choice == 2:
        return largest + 1.0
    elif choice == 3:
        return max(items) + 1.0
    for label in table:
        table[label + 100] = 2.0
    return 0.0
