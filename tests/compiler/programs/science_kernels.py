"""Small whole programs: linear algebra, simulation, classic algorithms and neural networks."""

import math

import numpy as np

from tests.compiler.programs.cases import (
    combine_factories,
    make_ascending,
    make_csr_matrix,
    make_integers,
    make_normal,
    make_positive_definite,
    make_uniform,
    make_zeros,
    register_case,
)

CRC_POLYNOMIAL = 0xEDB88320
SOFTENING = 0.1
VELOCITIES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
LATTICE_WEIGHTS = np.array([1 / 3, 1 / 6, 1 / 6, 1 / 6, 1 / 6])


@register_case(make_positive_definite(11))
def lu_in_place(A):
    n = A.shape[0]
    for i in range(n):
        for j in range(i):
            A[i, j] = (A[i, j] - A[i, :j] @ A[:j, j]) / A[j, j]
        for j in range(i, n):
            A[i, j] -= A[i, :i] @ A[:i, j]


@register_case(
    combine_factories(
        lambda rng: (rng.permutation(make_positive_definite(7)(rng)[0]),), make_normal(7)
    )
)
def elimination_with_pivoting(A, b):
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(A[k:, k]))
        if pivot != k:
            row = A[k].copy()
            A[k] = A[pivot]
            A[pivot] = row
            b[k], b[pivot] = b[pivot], b[k]
        factors = A[k + 1 :, k] / A[k, k]
        A[k + 1 :, k:] -= np.outer(factors, A[k, k:])
        b[k + 1 :] -= factors * b[k]
    x = np.zeros(n)
    for k in range(n - 1, -1, -1):
        x[k] = (b[k] - np.dot(A[k, k + 1 :], x[k + 1 :])) / A[k, k]
    return x


@register_case(combine_factories(make_positive_definite(13), make_normal(13, 13)))
def trisolv(L, b, x):
    for i in range(len(b)):
        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]


@register_case(make_normal((17, 5)))
def gram_schmidt(A):
    columns = A.shape[1]
    Q, R = np.zeros_like(A), np.zeros((columns, columns), dtype=A.dtype)
    for k in range(columns):
        R[k, k] = np.linalg.norm(A[:, k])
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, columns):
            R[k, j] = Q[:, k] @ A[:, j]
            A[:, j] -= R[k, j] * Q[:, k]
    return Q, R


@register_case(make_uniform(-0.05, 0.05, 13))
def durbin(r):
    y = np.zeros_like(r)
    y[0] = reflection = -r[0]
    error = 1.0
    for k in range(1, len(r)):
        error *= 1.0 - reflection**2
        reflection = -(r[k] + np.flip(r[:k]) @ y[:k]) / error
        y[:k] += reflection * y[:k][::-1]
        y[k] = reflection
    return y


@register_case(make_normal((19, 7)))
def correlation(data):
    samples, features = data.shape
    spread = data.std(axis=0)
    spread[spread <= 0.1] = 1.0
    data -= data.mean(axis=0)
    data /= math.sqrt(samples) * spread
    result = np.eye(features, dtype=data.dtype)
    for i in range(features - 1):
        result[i + 1 :, i] = result[i, i + 1 :] = data[:, i] @ data[:, i + 1 :]
    return result


@register_case(combine_factories(1.5, 0.5, make_normal((7, 7), (7, 5), (7, 5))))
def symmetric_rank_2k(alpha, beta, C, A, B):
    for i in range(C.shape[0]):
        C[i, : i + 1] *= beta
        for k in range(A.shape[1]):
            C[i, : i + 1] += alpha * (A[: i + 1, k] * B[i, k] + B[: i + 1, k] * A[i, k])


@register_case(combine_factories(make_positive_definite(13), make_normal(13)))
def conjugate_gradients(A, b):
    x = np.zeros_like(b)
    r = b - A @ x
    p = r.copy()
    residual = r @ r
    for _ in range(len(b)):
        Ap = A @ p
        alpha = residual / (p @ Ap)
        x += alpha * p
        r = r - alpha * Ap
        previous, residual = residual, r @ r
        if np.sqrt(residual) < 1e-8:
            break
        p = r + (residual / previous) * p
    return x


@register_case(combine_factories(make_csr_matrix(13, 11), make_normal(11)))
def sparse_rows_by_slices(pointers, indices, values, x):
    y = np.empty(pointers.size - 1)
    for row in range(y.size):
        start, stop = pointers[row], pointers[row + 1]
        y[row] = values[start:stop] @ x[indices[start:stop]]
    return y


@register_case(make_integers(0, 2, (11, 11), dtype=np.float64))
def pagerank(links):
    n = links.shape[0]
    transitions = links / np.maximum(links.sum(axis=1, keepdims=True), 1.0)
    rank = np.full(n, 1.0 / n)
    change = 1.0
    while change > 1e-6:
        updated = 0.15 / n + 0.85 * (rank @ transitions)
        change = np.abs(updated - rank).sum()
        rank = updated
    return rank


@register_case(make_normal(32, dtype=np.complex128))
def radix_two_fft(x):
    n = len(x)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            x[i], x[j] = x[j], x[i]
    half = 1
    while half < n:
        for start in range(0, n, 2 * half):
            for k in range(half):
                twiddled = np.exp(-1j * np.pi * k / half) * x[start + k + half]
                x[start + k + half] = x[start + k] - twiddled
                x[start + k] += twiddled
        half *= 2


def implicit_half_step(u, r):
    """Diffuse implicitly along axis 0 and explicitly along axis 1."""
    n = u.shape[0]
    rhs = u[:, 1:-1] + r * (u[:, :-2] - 2 * u[:, 1:-1] + u[:, 2:])
    upper = np.zeros(n)
    rhs[0] = u[0, 1:-1]
    for i in range(1, n - 1):
        pivot = 1 + 2 * r - r * upper[i - 1]
        upper[i] = r / pivot
        rhs[i] = (rhs[i] + r * rhs[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i, 1:-1] = rhs[i] + upper[i] * u[i + 1, 1:-1]


@register_case(combine_factories(make_normal((7, 11)), 3))
def adi(u, steps):
    for _ in range(steps):
        implicit_half_step(u, 0.3)
        implicit_half_step(u.T, 0.3)


def ddx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbour_sum(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def relax_pressure(p, source, h, sweeps):
    for _ in range(sweeps):
        p[1:-1, 1:-1] = 0.25 * (neighbour_sum(p) - h**2 * source)
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        p[0, :] = p[1, :]
        p[-1, :] = 0


@register_case(
    combine_factories(make_uniform(-0.1, 0.1, (7, 11), (7, 11), (7, 11)), 3, 0.01, 0.2, 0.1)
)
def cavity_flow(u, v, p, steps, dt, h, nu):
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        uc, vc = un[1:-1, 1:-1], vn[1:-1, 1:-1]
        relax_pressure(p, (ddx(un, h) + ddy(vn, h)) / dt, h, sweeps=4)
        u[1:-1, 1:-1] += dt * (
            nu * (neighbour_sum(un) - 4 * uc) / h**2 - uc * ddx(un, h) - vc * ddy(un, h) - ddx(p, h)
        )
        v[1:-1, 1:-1] += dt * (
            nu * (neighbour_sum(vn) - 4 * vc) / h**2 - uc * ddx(vn, h) - vc * ddy(vn, h) - ddy(p, h)
        )
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = 1
        v[0, :] = v[-1, :] = v[:, 0] = v[:, -1] = 0


@register_case(make_normal((7, 11), (7, 11)))
def red_black_relaxation(u, f):
    for sweep in range(4):
        for i in range(1, u.shape[0] - 1):
            for j in range(1 + (i + sweep) % 2, u.shape[1] - 1, 2):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] += 1.5 * (0.25 * (around - f[i, j]) - u[i, j])


@register_case(make_uniform(0.5, 1.5, (5, 7, 11)))
def lattice_boltzmann_diffusion(f):
    for _ in range(3):
        density = f.sum(axis=0)
        f += 0.8 * (LATTICE_WEIGHTS[:, None, None] * density - f)
        for q in range(5):
            f[q] = np.roll(np.roll(f[q], VELOCITIES[q, 0], axis=0), VELOCITIES[q, 1], axis=1)
    return f.sum(axis=0)


@register_case(make_integers(0, 2, (7, 11), dtype=np.uint8))
def game_of_life(board):
    for _ in range(3):
        padded = np.pad(board, 1)
        alive = np.zeros_like(board)
        for dy in range(3):
            for dx in range(3):
                alive += padded[dy : dy + board.shape[0], dx : dx + board.shape[1]]
        board = ((alive == 3) | ((board == 1) & (alive == 4))).astype(np.uint8)
    return board


@register_case(
    combine_factories(make_integers(0, 2, (7, 5), dtype=np.int8), make_uniform(0, 1, (3, 7, 5)))
)
def ising_sweeps(bits, noise):
    spins = 2 * bits - 1
    n, m = spins.shape
    flips = 0
    for draws in noise:
        for i in range(n):
            for j in range(m):
                field = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1]
                cost = 2 * spins[i, j] * (field + spins[i, (j + 1) % m])
                if cost <= 0 or draws[i, j] < math.exp(-0.4 * cost):
                    spins[i, j] *= -1
                    flips += 1
    return spins, flips


def accelerations(position, mass):
    gap = position[None, :, :] - position[:, None, :]
    weight = ((gap**2).sum(axis=-1) + SOFTENING**2) ** -1.5
    return np.einsum("ijk,ij,j->ik", gap, weight, mass)


@register_case(combine_factories(make_normal((7, 3), (7, 3)), make_uniform(0.5, 1.5, 7), 4, 0.01))
def n_body(position, velocity, mass, steps, dt):
    energy = np.empty(steps)
    acceleration = accelerations(position, mass)
    for t in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = accelerations(position, mass)
        velocity += 0.5 * dt * acceleration
        energy[t] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return energy


@register_case(combine_factories(make_uniform(0, 5, (13, 3)), 5.0, 2.0))
def soft_spheres(position, box, cutoff):
    force = np.zeros_like(position)
    energy = 0.0
    for i in range(len(position) - 1):
        for j in range(i + 1, len(position)):
            gap = position[i] - position[j]
            gap -= box * np.rint(gap / box)
            distance = math.sqrt(gap @ gap)
            if distance >= cutoff:
                continue
            energy += 0.5 * (cutoff - distance) ** 2
            force[i] += (cutoff / distance - 1) * gap
            force[j] -= (cutoff / distance - 1) * gap
    return force, energy


@register_case(combine_factories(make_uniform(0, 11, 37), make_normal(37), make_zeros(11)))
def cloud_in_cell(x, charge, grid):
    for p in range(x.size):
        cell = int(x[p])
        fraction = x[p] - cell
        grid[cell] += (1 - fraction) * charge[p]
        grid[(cell + 1) % grid.size] += fraction * charge[p]


def escape_time(c, limit):
    z = 0j
    for n in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4.0:
            return n
    return limit


@register_case(combine_factories(make_zeros((7, 11), dtype=np.uint8), 17))
def mandelbrot(image, limit):
    height, width = image.shape
    for y in range(height):
        for x in range(width):
            c = complex(-1.9 + 2.6 * x / width, -1.1 + 2.3 * y / height)
            image[y, x] = escape_time(c, limit)


@register_case(combine_factories(make_uniform(-2, 0.5, 11), make_uniform(-1, 1, 7)))
def mandelbrot_by_masks(xs, ys):
    c = xs + 1j * ys[:, None]
    z = np.zeros(c.shape, dtype=np.complex128)
    counts = np.zeros(c.shape, dtype=np.int64)
    for n in range(7):
        inside = np.abs(z) < 2.0
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return counts, z


@register_case(make_integers(0, 256, 37, dtype=np.uint8))
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ CRC_POLYNOMIAL if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@register_case(make_normal(101))
def histogram(x, bins=7):
    low, high = x.min(), x.max()
    counts = np.zeros(bins, dtype=np.intp)
    for value in x:
        counts[min(int(bins * (value - low) / (high - low)), bins - 1)] += 1
    return counts, np.linspace(low, high, bins + 1)


@register_case(make_integers(0, 16, (7, 11), dtype=np.uint8))
def equalize(image):
    counts = np.zeros(16, np.int32)
    for level in image.ravel():
        counts[level] += 1
    table = (255 * np.cumsum(counts) // image.size).astype(np.uint8)
    return table[image]


@register_case(make_normal((29, 3)))
def k_means(points, k=4):
    centres = points[:k].copy()
    labels = np.zeros(len(points), dtype=np.int64)
    for _ in range(3):
        labels[:] = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for c in range(k):
            members = labels == c
            if members.any():
                centres[c] = (points * members[:, None]).sum(axis=0) / members.sum()
    return centres, labels


def bisect(knots, x):
    low, high = 0, len(knots) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if knots[middle] <= x:
            low = middle
        else:
            high = middle
    return low


@register_case(combine_factories(make_ascending(13), make_normal(13), make_uniform(0, 8, 17)))
def interpolate_by_binary_search(knots, values, queries):
    out = np.empty_like(queries)
    for q, x in enumerate(queries):
        i = bisect(knots, x)
        t = (x - knots[i]) / (knots[i + 1] - knots[i])
        out[q] = (1 - t) * values[i] + t * values[i + 1]
    return out


@register_case(make_normal(23, dtype=np.float32))
def insertion_sort(a):
    for i in range(1, len(a)):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


@register_case(make_integers(-50, 50, 23, dtype=np.int32))
def merge_sort(a):
    n = len(a)
    source, target = a.copy(), np.empty_like(a)
    width = 1
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            i, j = low, middle
            for k in range(low, high):
                if i < middle and (j >= high or source[i] <= source[j]):
                    target[k] = source[i]
                    i += 1
                else:
                    target[k] = source[j]
                    j += 1
        source, target = target, source
        width *= 2
    return source


@register_case(make_integers(0, 4, 13, 11, dtype=np.uint8))
def edit_distance(s, t):
    cost = np.zeros((len(s) + 1, len(t) + 1), dtype=np.int32)
    cost[:, 0] = np.arange(len(s) + 1)
    cost[0] = np.arange(len(t) + 1)
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            replace = cost[i - 1, j - 1] + (s[i - 1] != t[j - 1])
            cost[i, j] = min(cost[i - 1, j] + 1, cost[i, j - 1] + 1, replace)
    return cost[-1, -1]


@register_case(make_integers(0, 4, 13, dtype=np.int32))
def nussinov(bases):
    n = len(bases)
    pairs = np.zeros((n, n), np.int32)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            bond = 1 if j - i > 1 and bases[i] + bases[j] == 3 else 0
            pairs[i, j] = pairs[i + 1, j - 1] + bond
            for k in range(i, j):
                pairs[i, j] = max(pairs[i, j], pairs[i, k] + pairs[k + 1, j])
    return pairs


@register_case(make_integers(1, 9, 7, 7))
def knapsack(weights, values, capacity=19):
    best = np.zeros(capacity + 1, dtype=np.int64)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best


@register_case(make_csr_matrix(13, 13))
def breadth_first_search(pointers, neighbours, _weights):
    n = len(pointers) - 1
    depth, queue = np.full(n, -1), np.zeros(n, np.int32)
    depth[0] = 0
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in neighbours[pointers[node] : pointers[node + 1]]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue[tail] = other
                tail += 1
    return depth


@register_case(
    combine_factories(
        make_integers(-9, 0, (5, 5), (5, 3), dtype=np.float64), make_integers(0, 3, 11)
    )
)
def viterbi(transition, emission, observed):
    steps = len(observed)
    came_from = np.zeros((steps, len(transition)), dtype=np.int64)
    score = emission[:, observed[0]].copy()
    for t in range(1, steps):
        candidates = score[:, None] + transition
        came_from[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[:, observed[t]]
    path = np.empty(steps, dtype=np.int64)
    path[-1] = score.argmax()
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path, score.max()


@register_case(
    combine_factories(
        make_normal((7, 5), (5, 11), (11, 3), dtype=np.float32), make_integers(0, 3, 7), 0.1
    )
)
def perceptron_training_step(x, w1, w2, labels, rate):
    batch = np.arange(len(x))
    hidden = np.maximum(x @ w1, 0)
    logits = hidden @ w2
    logits -= logits.max(axis=1, keepdims=True)
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    d_logits = np.exp(log_p)
    d_logits[batch, labels] -= 1
    d_hidden = d_logits @ w2.T
    d_hidden[hidden <= 0] = 0
    w2 -= rate * hidden.T @ d_logits
    w1 -= rate * x.T @ d_hidden
    return -log_p[batch, labels].mean()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@register_case(make_normal((5, 2, 7), (10, 12), 12, dtype=np.float32))
def lstm(inputs, weights, bias):
    size = len(bias) // 4
    h = np.zeros((inputs.shape[1], size), np.float32)
    c = np.zeros_like(h)
    for x in inputs:
        gates = np.concatenate([x, h], axis=1) @ weights + bias
        i, f, o = (sigmoid(gates[:, k * size : (k + 1) * size]) for k in range(3))
        c = f * c + i * np.tanh(gates[:, 3 * size :])
        h = o * np.tanh(c)
    return h, c


@register_case(make_normal((2, 7, 6), (6, 18), dtype=np.float32))
def causal_multi_head_attention(x, w, heads=2):
    batch, length, width = x.shape
    q, k, v = (x @ w).reshape(batch, length, 3, heads, width // heads).transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    scores = np.where(np.tril(np.ones((length, length), dtype=bool)), scores, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    shares /= shares.sum(-1, keepdims=True)
    return (shares @ v).transpose(0, 2, 1, 3).reshape(x.shape)


@register_case(make_normal((2, 7, 11, 3), (3, 3, 3, 5), dtype=np.float32))
def strided_convolution_with_batch_norm(images, filters, stride=2):
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    size = filters.shape[0]
    rows, columns = (padded.shape[1] - size) // stride + 1, (padded.shape[2] - size) // stride + 1
    out = np.empty((len(images), rows, columns, filters.shape[3]), dtype=np.float32)
    for i in range(rows):
        for j in range(columns):
            patch = padded[:, i * stride : i * stride + size, j * stride : j * stride + size]
            out[:, i, j, :] = np.sum(patch[..., np.newaxis] * filters, axis=(1, 2, 3))
    return (out - out.mean(axis=(0, 1, 2))) / np.sqrt(out.var(axis=(0, 1, 2)) + 1e-5)


@register_case(
    combine_factories(
        make_normal(19, 19, 19, dtype=np.float32), make_uniform(0.1, 1, 19, dtype=np.float32), 3
    )
)
def adam_update(parameters, gradient, mean, square, step, rate=1e-2, betas=(0.9, 0.999)):
    beta1, beta2 = betas
    mean[:] = beta1 * mean + (1 - beta1) * gradient
    square[:] = beta2 * square + (1 - beta2) * gradient**2
    parameters -= rate * (mean / (1 - beta1**step)) / (np.sqrt(square / (1 - beta2**step)) + 1e-8)
