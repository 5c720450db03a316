"""Functions with loops and branches, each with arguments that take different paths through it."""

import math

import numpy as np

PROGRAMS = {}


def program(*argument_sets):
    def register(function):
        PROGRAMS[function.__name__] = function, argument_sets
        return function

    return register


def numbers(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


SIGNS = (np.ones(20),), (-np.ones(20),), (numbers(20),)
MATRIX = numbers(12, 12) + 12 * np.eye(12)


@program(*SIGNS)
def either_arm(x):
    y = x * 2 if x.sum() > 0 else x - 1
    return y + 1


@program(*SIGNS)
def one_arm_writes(x):
    if not x[0] > 0:
        x *= -1
    return x


@program(*SIGNS)
def early_returns(x):
    if x[0] > 0.5:
        return x + 1, 0
    if x[0] < -0.5:
        return x - 1, 1
    return x, 2


@program(*SIGNS)
def short_circuits(x):
    both = x[0] > 0 and x[1] > 0
    if both or -2 < x[2] < -0.5:
        x = x + 1
    return x, both, not x[3], bool(x[4])


@program(*SIGNS, (numbers(20, dtype=np.float32),))
def accumulate(x):
    total = 0
    for i in range(len(x)):
        total += x[i] * i
    return total


@program(*SIGNS)
def largest_or_zero(x):
    best, where = 0, -1
    for i, value in enumerate(x):
        if value > best:
            best, where = value, i
    return best, where, max(0, x[0])


@program(*SIGNS)
def find(x):
    for i in range(len(x)):
        if x[i] < 0:
            return i * 2
    return -1


@program(*SIGNS)
def break_continue_else(x):
    count = 0
    for i in reversed(range(len(x))):
        if x[i] > 1.2:
            found = x[i] * 2
            break
        if x[i] > 0:
            continue
        count += 1
        x[i] = count
    else:
        found = np.float64(0)
    return found, count


@program((MATRIX,))
def factorize(a):
    n = len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :j][:i] @ a[:i, j]
    return a


@program((MATRIX, numbers(12)))
def substitute(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        total = 0.0
        for j in range(i):
            total += a[i, j] * x[j]
        x[i] = (b[i] - total) / a[i, i]
    return x


@program((numbers(12, 12), 30), (numbers(12, 12), 0), (numbers(12, 12), 7))
def swap_in_time(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u, v = v, u
    return u


@program((numbers(20) ** 2,), (np.ones(20),))
def converge(a):
    x, rounds = np.ones_like(a), 0
    while np.abs(x * x - a).max() > 1e-12:
        x = (x + a / x) / 2
        rounds += 1
    return x, rounds


@program((MATRIX, numbers(12)))
def until_break(a, b):
    x = np.zeros_like(b)
    while True:
        step = (b - a @ x) / np.diag(a)
        x += step
        if math.sqrt(step @ step) < 1e-9:
            break
    return x, step


@program((np.arange(40) * 3, np.int64(27)), (np.arange(40) * 3, np.int64(28)))
def bisect(x, wanted):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] == wanted:
            return middle
        if x[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return -low


@program(
    (np.array([0, 2, 2, 5, 6, 6, 7, 9, 9, 10, 12]), np.arange(12) % 5, numbers(12), numbers(5))
)
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        total = 0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * x[columns[at]]
        y[row] = total
    return y


@program((numbers(12, 3), numbers(15)))
def rows(a, weights):
    state = np.zeros(3), 0.0
    for row, weight in zip(a, weights):  # noqa: B905
        state = state[0] + row * weight, state[1] + weight
    for row in a:
        row /= state[1]
    return state, row


@program((numbers(12, 12),), (np.zeros((12, 12)),))
def leave_two_loops(a):
    for i in range(12):
        for j in range(i, 12):
            if a[i, j] > 1.9:
                return a[i, j], i, j
            if a[i, j] < -1.5:
                break
            a[i, j] = 0
    return a[0, 0], -1, -1


@program((numbers(30),))
def shrink(x):
    for k in range(10):
        x = x[x > -1 + k / 10]
    return x


@program((np.ones(50, bool),))
def sieve(is_prime):
    for n in range(2, len(is_prime)):
        if is_prime[n]:
            for multiple in range(n * n, len(is_prime), n):
                is_prime[multiple] = False
    return is_prime


def _clipped(value):
    if value > 1:
        return 1.0
    return value


@program(*SIGNS)
def calls(x):
    def twice(value):
        return value * scale

    for i in range(len(x)):
        scale = i + 1
        x[i] = twice(_clipped(x[i]))
    return x


@program((np.array([0, 1, 0, 0, 1, 0, 1, 0, 0, 1, 1]),))
def prefix_table(text):
    table, k = np.zeros_like(text), 0
    for i in range(1, len(text)):
        while k > 0 and text[i] != text[k]:
            k = table[k - 1]
        if text[i] == text[k]:
            k += 1
        table[i] = k
    return table


@program((np.ones(3),))
def outgrow_64_bits(x):
    power = 1
    for i in range(300):
        power *= 3
        x[i % 3] = power % 7
    return power
