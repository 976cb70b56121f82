"""Small random changes to numbers, bytes, JSON and arrays."""

import copy
from math import inf, nan

import numpy as np

WILD = [0, 1, -1, 2, 3, -7, 65, 2**31 - 1, -(2**31), 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64]
STRANGE = [None, True, 0.5, nan, inf, -1e300, "", "../x", [], [[]], {}]


def number(random, usual):
    return random.choice([usual + 1, usual - 1, usual * 2, usual * 100, -usual, *random.sample(WILD, 4)])


def data(random, content):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 8])):
        start, other = (random.randrange(min(len(content), random.choice([300, 10**9])) + 1) for _ in range(2))
        replacement = random.choice([b"", random.randbytes(1), b"\xff" * 8, b"\t", b"\n", content[other : other + 40]])
        content[start : start + random.choice([0, 1, 1, len(replacement), len(replacement), 10**9])] = replacement
    return bytes(content)


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _places(value)


def tree(random, root, note):
    """Changes, drops or swaps a few entries of JSON, in place."""
    changes = []
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(root))):
            break
        parent, key = random.choice(places)
        old, draw = parent[key], random.random()
        if draw < 0.1:
            del parent[key]
            changes.append(f"{key} dropped")
            continue
        if draw < 0.25:
            parent[key] = copy.deepcopy(random.choice(STRANGE))
        elif draw < 0.8 and type(old) is int:
            parent[key] = number(random, old)
        else:
            parent[key] = copy.deepcopy(random.choice([p[k] for p, k in places if type(p[k]) is type(old)]))
        changes.append(f"{key}: {str(old)[:150]} to {str(parent[key])[:150]}")
    note("; ".join(changes))
    return root


def array(random, values):
    return random.choice(
        [
            lambda: values.reshape(-1),
            lambda: values.reshape(-1)[:1].reshape([1] * min(values.size, 1) * values.ndim or -1),
            lambda: np.atleast_1d(values)[..., :-1],
            lambda: np.atleast_1d(values)[:0],
            lambda: values[None],
            lambda: np.zeros((), values.dtype),
            lambda: np.zeros(values.shape, random.choice(["int8", "uint8", "int64", "uint16", "float16", "bool"])),
            lambda: np.frombuffer(random.randbytes(values.nbytes), values.dtype).reshape(values.shape),
        ]
    )().copy()
