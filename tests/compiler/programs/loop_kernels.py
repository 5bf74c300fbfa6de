"""Kernels written as loops: each covers one family of Python features."""

import math
import math as m
from math import floor, pi

import numpy
import numpy as np

from tests.compiler.programs.cases import (
    combine_factories,
    make_ascending,
    make_booleans,
    make_integers,
    make_normal,
    make_permutation,
    make_positive_definite,
    make_uniform,
    make_zeros,
    register_case,
)

RADIUS = 2
WIDTH = 2 * RADIUS + 1
TAPS = (0.1, 0.2, 0.4, 0.2, 0.1)
NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1))
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
PERIODIC = True


@register_case(combine_factories(make_normal(29), 3))
def ranges_of_every_step(a, stride):
    for i in range(1, len(a), stride):
        a[i] += a[i - 1]
    for i in range(len(a) - 1, 3, -4):
        a[i - 4] -= a[i]
    for i in range(-5, 0):
        a[i] *= 2.0
    for i in range(7, 7):
        a[i] = 0.0


@register_case(make_normal(17, 17))
def reversed_loops(rewards, returns):
    running = 0.0
    for t in reversed(range(len(rewards))):
        running = rewards[t] + 0.9 * running
        returns[t] = running
    value = 0.0
    for coefficient in reversed(rewards):
        value = value * 0.5 + coefficient
    return value


@register_case(make_normal((5, 7), 5))
def enumerated_rows(a, out):
    for i, row in enumerate(a):
        for rank, value in enumerate(row, start=1):
            out[i] += value / rank
        row *= 2.0


@register_case(make_normal(13, 11, 17))
def zip_stops_at_the_shortest(x, y, out):
    for i, (p, q) in enumerate(zip(x, y, strict=False)):
        out[i] = p * q
    length = 0.0
    for here, there in zip(x[:-2], x[2:], strict=True):
        length += abs(there - here)
    return length


@register_case(make_integers(1, 200, 13))
def collatz_lengths(starts):
    lengths = np.zeros(len(starts), dtype=np.int32)
    for i in range(len(starts)):
        n = starts[i]
        while n != 1:
            n = 3 * n + 1 if n & 1 else n // 2
            lengths[i] += 1
    return lengths


@register_case(make_uniform(0.5, 50.0, 11))
def newton_until_converged(a):
    roots = np.empty_like(a)
    for i, target in enumerate(a):
        x = target
        while True:
            step = 0.5 * (x - target / x)
            x -= step
            if abs(step) < 1e-12:
                break
        roots[i] = x
    return roots


@register_case(make_normal((7, 11)))
def break_leaves_only_the_inner_loop(a):
    sums = np.zeros(a.shape[0])
    for i in range(a.shape[0]):
        if a[i, 0] < -1.0:
            continue
        for j in range(a.shape[1]):
            if a[i, j] < 0:
                continue
            if a[i, j] > 1.2:
                break
            sums[i] += a[i, j]
        sums[i] += 100.0
    return sums


@register_case(combine_factories(make_integers(0, 9, (7, 11)), 4))
def early_return_from_a_nest(grid, key):
    rows, columns = grid.shape
    for i in range(rows):
        for j in range(columns):
            if grid[i, j] == key:
                return i, j
            grid[i, j] = -1
    return -1, -1


@register_case(make_integers(2, 120, 19))
def loop_with_else(numbers):
    prime = np.zeros(numbers.shape, dtype=np.bool_)
    for i, n in enumerate(numbers):
        for d in range(2, int(math.sqrt(n)) + 1):
            if n % d == 0:
                break
        else:
            prime[i] = True
    return prime


@register_case(make_uniform(0, 1, 19))
def loop_variable_outlives_the_loop(weights):
    mass = 0.0
    for i in range(weights.size):
        mass += weights[i]
        if mass > 3.0:
            break
    return i, mass


@register_case(make_normal(23))
def chains_of_branches(x):
    labels = np.empty(len(x), np.int8)
    for i in range(len(x)):
        if -0.5 < x[i] <= 0.5:
            label = 0
        elif not x[i] > 0 and i % 2 == 0:
            label = -1
        elif x[i] > 1.5 or 3 <= i < 9 != len(x):
            label = 2
        else:
            label = 1 if i else 5
        labels[i] = label
    return labels


@register_case(make_integers(0, 3, 29))
def short_circuits_guard_reads(a):
    runs = np.zeros_like(a)
    n = len(a)
    for i in range(n):
        j = i
        while j < n and a[j] == a[i]:
            j += 1
        if i == n - 1 or a[i + 1] != a[i]:
            runs[i] = -1
        else:
            runs[i] = j - i
    return runs


@register_case(combine_factories(make_integers(0, 5, 7, dtype=np.int32), make_normal(31)))
def bounds_from_data(counts, values):
    means = np.zeros(len(counts))
    start = 0
    for group in range(len(counts)):
        count = int(counts[group])
        for k in range(count):
            means[group] += values[start + k]
        if count:
            means[group] /= count
        start += count
    return means, start


@register_case(combine_factories(make_integers(0, 9, 7), make_integers(9, 20, 7), make_normal(19)))
def slices_from_data(starts, stops, x):
    out = np.empty(len(starts))
    for i in range(len(starts)):
        window = x[starts[i] : stops[i]]
        out[i] = window.max() - window.mean() + len(window)
    return out


@register_case(combine_factories(make_permutation(17, np.int32), make_normal(17)))
def pointer_chase(successor, weights):
    node = successor[0]
    total = weights[0]
    hops = 1
    while node != 0:
        total += weights[node]
        node = successor[node]
        hops += 1
    return total, hops


@register_case(combine_factories(make_normal(23), make_booleans(23), make_zeros(23)))
def compaction(values, keep, out):
    count = 0
    for i in range(len(values)):
        if keep[i]:
            out[count] = values[i]
            count += 1
    out[count:] = -1.0
    return count


@register_case(combine_factories(make_normal(13, 13, 13), 5))
def three_rotating_buffers(before, now, after, steps):
    for _ in range(steps):
        for i in range(1, len(now) - 1):
            after[i] = 2 * now[i] - before[i] + 0.25 * (now[i - 1] - 2 * now[i] + now[i + 1])
        before, now, after = now, after, before
    return now.copy()


@register_case(make_normal(13))
def swap_through_a_third_name(u):
    old, new = u.copy(), np.zeros_like(u)
    while np.abs(old).max() > 0.05:
        new[:] = 0.4 * (old + np.roll(old, 1))
        spare = old
        old = new
        new = spare
    return old


@register_case(make_normal(11, (5, 5)))
def tuple_swaps(v, a):
    low, high = 0, len(v) - 1
    while low < high:
        v[low], v[high] = v[high], v[low]
        low, high = low + 1, high - 1
    for i in range(5):
        for j in range(i):
            a[i, j], a[j][i] = a[j, i], a[i][j]
    # The right side holds views, so both rows end up as row 1.
    a[0], a[1] = a[1], a[0]


def clamp(x, low=0.0, high=1.0):
    if x < low:
        return low
    if x > high:
        return high
    return x


def smoothstep(x, *, edge=1.0):
    t = clamp(x / edge)
    return t * t * (3 - 2 * t)


@register_case(make_normal(19))
def helpers_with_defaults_and_keywords(x):
    for i in range(len(x)):
        x[i] = smoothstep(x[i], edge=2.0) + clamp(x[i], high=0.25) + clamp(low=-1.0, x=x[i])


def axpy(alpha, x, y):
    for i in range(len(x)):
        y[i] += alpha * x[i]


def span(values):
    low = high = values[0]
    for value in values[1:]:
        low, high = min(low, value), max(high, value)
    return low, high


@register_case(make_normal((5, 7)))
def helpers_write_through_views(a):
    for i in range(1, a.shape[0]):
        low, high = span(a[i - 1])
        axpy(1.0 / (1.0 + high - low), a[i - 1], a[i])
    axpy(0.5, a[:, 0], a[:, -1])
    return span(a[:, 3])


def take_ticket(counter):
    counter[0] += 1
    return counter[0]


@register_case(combine_factories(make_zeros(1, dtype=np.int64), make_zeros(7, dtype=np.int64)))
def side_effects_keep_their_order(counter, out):
    for i in range(len(out)):
        out[i] = counter[0] * 100 + take_ticket(counter) * 10 - take_ticket(counter)
        if i % 2 and take_ticket(counter) > 9:
            out[i] = -out[i]


@register_case(combine_factories(make_normal(7), 0.3))
def closures(y, rate):
    def slope(value):
        return -rate * value + forcing

    for step in range(5):
        forcing = 0.1 * step
        for i in range(len(y)):
            y[i] += 0.1 * slope(y[i] + 0.05 * slope(y[i]))


def simpson(f, low, high, panels):
    h = (high - low) / panels
    total = f(low) + f(high)
    for k in range(1, panels):
        total += (4 if k % 2 else 2) * f(low + k * h)
    return total * h / 3


@register_case(make_uniform(0.5, 2.0, 5))
def functions_as_arguments(limits):
    out = np.empty(5)
    for i in range(5):
        out[i] = simpson(math.sin, 0.0, limits[i], 6) + simpson(lambda t: t * t, 0.0, limits[i], 4)
    return out


@register_case(make_normal(11))
def defaults_of_the_kernel(x, decay=0.75, passes=2, *, centre=True, bias=None):
    for _ in range(passes):
        for i in range(1, len(x)):
            x[i] = decay * x[i - 1] + (1 - decay) * x[i]
    if centre:
        x -= x.mean()
    if bias is not None:
        x += bias


@register_case(make_normal(19, dtype=np.float32))
def module_constants(x):
    n = len(x)
    out = numpy.zeros(n, dtype=x.dtype)
    for i in range(n):
        for k in range(WIDTH):
            j = i + k - RADIUS
            out[i] += TAPS[k] * x[j % n if PERIODIC else min(max(j, 0), n - 1)]
    return out


@register_case(make_integers(0, 256, (7, 11), dtype=np.uint8))
def loops_over_constant_tables(image):
    height, width = image.shape
    edges = np.zeros((height, width), np.int64)
    for y in range(height):
        for x in range(width):
            for dy, dx in NEIGHBOURS:
                if 0 <= y + dy < height and 0 <= x + dx < width:
                    edges[y, x] += image[y + dy, x + dx] > image[y, x]
            if 0 < y < height - 1 and 0 < x < width - 1:
                edges[y, x] += (SOBEL * image[y - 1 : y + 2, x - 1 : x + 2]).sum()
    return edges


@register_case(make_uniform(0.1, 3.0, 13))
def math_functions(x):
    out = np.empty((len(x), 4))
    for i, v in enumerate(x):
        out[i, 0] = m.sin(pi * v) + m.cos(v) * m.tanh(v) + m.atan2(v, -1.0)
        out[i, 1] = m.exp(-v) + m.log(v) + m.log2(v) + m.pow(v, 1.5) + m.log(v, 10)
        out[i, 2] = m.erf(v) + m.hypot(v, m.e) + m.fabs(1 - v) + m.copysign(1.0, v - 1)
        out[i, 3] = m.inf if m.isnan(v) else floor(v) + m.ceil(v) + m.fmod(v, 0.5)
    return out


@register_case(make_integers(-22, 22, 23, dtype=np.float64))
def python_rounding(quarters):
    out = np.zeros((len(quarters), 5), dtype=np.int64)
    for i in range(len(quarters)):
        x = float(quarters[i]) / 4
        out[i, 0] = int(x)
        out[i, 1] = round(x)
        out[i, 2] = math.floor(x)
        out[i, 3] = x // 0.75
        out[i, 4] = bool(x) + max(i, 3, int(abs(x)))
    return out


@register_case(make_integers(-60, 60, 17, 17))
def integer_division_and_gcd(a, b):
    out = np.zeros((3, len(a)), dtype=a.dtype)
    for i in range(len(a)):
        quotient, remainder = divmod(int(a[i]), -7)
        out[0, i] = quotient * 100 + remainder
        out[1, i] = (i - 8) // 3 + (i - 8) % 5 + (-1) ** i * a[i] ** 2
        p, q = abs(a[i]), abs(b[i])
        while q:
            p, q = q, p % q
        out[2, i] = p
    return out


@register_case(make_integers(0, 2**16, 13, dtype=np.uint16))
def bit_counts_and_reversal(words):
    ones, mirrored = np.zeros(len(words), np.uint8), np.zeros_like(words)
    for i in range(len(words)):
        word = int(words[i])
        for bit in range(16):
            mirrored[i] |= ((word >> bit) & 1) << (15 - bit)
        while word:
            word &= ~(word & -word)
            ones[i] += 1
    return ones, mirrored


@register_case(combine_factories(np.uint64(88172645463325252), make_zeros(19)))
def xorshift_stream(state, out):
    for i in range(len(out)):
        state ^= state << np.uint64(13)
        state ^= state >> np.uint64(7)
        state ^= state << np.uint64(17)
        out[i] = (state >> 11) * 2.0**-53
    return state


@register_case(
    combine_factories(make_normal(19, dtype=np.float32), make_integers(0, 12, 19, dtype=np.uint8))
)
def accumulators_take_the_type_of_their_terms(x, small):
    single, narrow, wide = 0.0, 0, 0
    for i in range(len(x)):
        single += x[i] * x[i]
        narrow += small[i]
        wide += int(small[i]) * 1000
    return single, narrow, wide


@register_case(make_integers(0, 6, 23, dtype=np.float64))
def running_extremes(x):
    best, first, last, lowest = -np.inf, -1, -1, float("inf")
    for i in range(len(x)):
        if x[i] >= best:
            last = i
        if x[i] > best:
            best, first = x[i], i
        lowest = min(lowest, x[i])
    return best, first, last, lowest


@register_case(combine_factories(make_positive_definite(7), make_normal(7)))
def triangular_slices(a, x):
    n = len(x)
    for i in range(n):
        x[i] += a[i, :i] @ x[:i] / n + a[i + 1 :, i].sum()
        a[i, i + 1 :] *= 0.5
        a[:i, i] += x[:i][::-1]


@register_case(make_normal((11, 13), (13, 7)))
def blocks_with_a_ragged_edge(a, b):
    (rows, depth), columns, block = a.shape, b.shape[-1], 4
    c = np.zeros((rows, columns))
    for i in range(0, rows, block):
        for k in range(0, depth, block):
            stop = min(k + block, depth)
            c[i : i + block] += a[i : i + block, k:stop] @ b[k:stop]
    return c


@register_case(combine_factories(make_ascending(11), make_normal(7, dtype=np.complex128)))
def complex_scalars(times, amplitudes):
    total = 0j
    for k, amplitude in enumerate(amplitudes):
        turn = complex(math.cos(times[k]), -math.sin(times[k]))
        total += amplitude * turn.conjugate()
    return total, abs(total), total.real * total.imag
