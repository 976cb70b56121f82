"""A wild call may raise anything, but the interpreter must live. Each case changes a call in an op's record."""

import math
from contextlib import suppress

import numpy as np

import wherry as wy
from wherry import _native
from wherry._formulas.language import FORMULAS
from wherry._modes import tracing
from wherry._native import Layout
from wherry._op import Role
from wherry.nn import integers

from . import damage

DTYPES = [getattr(wy, name) for name in "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64 cfloat".split()]


def _changed(random, value):
    """Tensors stand as their layouts."""
    if isinstance(value, Layout) and not value.is_number and random.random() < 0.95:
        shape, dtype, strides = list(value.shape), value.dtype, None
        place = random.randrange(len(shape) or 1)
        match random.randrange(7):
            case 0:
                dtype = random.choice(DTYPES)
            case 1:
                strides = [random.choice([0, 1, 2, 50]) for _ in shape]
            case 2:
                shape[place : place + 1] = random.choice([[], [1, *shape[place : place + 1]]])
            case 3:  # expanded, so it takes no memory
                shape[place : place + 1] = [random.choice([2**40, 2**48])]
                strides = [0] * len(shape)
            case _:
                shape[place : place + 1] = [random.choice([0, 1, 2, 7, 300])]
        return Layout(shape, dtype, strides)
    if isinstance(value, tuple | list) and value and random.random() < 0.9:
        items, place = list(value), random.randrange(len(value))
        items[place : place + 1] = random.choice([[], [items[place]] * 2, *[[_changed(random, items[place])]] * 6])
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, bool):
        return random.choice([not value, not value, 2])
    if isinstance(value, wy.dtype):
        return random.choice(DTYPES)
    if isinstance(value, int | float) and random.random() < 0.9:
        return damage.number(random, value)
    return random.choice([*damage.STRANGE, None, None, Layout((3,), wy.float32)])


def _built(random, value, known):
    if isinstance(value, list | tuple):
        items = [_built(random, item, known) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, Layout):
        return value
    if value.is_number:
        return random.choice([0.5, -2.0, math.nan]) if value.dtype.is_floating_point else random.choice(damage.WILD)
    if value in known and random.random() < 0.6:
        return known[value].clone()
    values = np.arange(value.span) // random.choice([1, 2, 10**9])
    if value.span and random.random() < 0.4:
        values[random.randrange(value.span)] = random.choice(damage.WILD[:-1])
    return _native.window(wy.from_numpy(values).to(value.dtype), value, 0)


def _outline(value, known):
    if isinstance(value, wy.Tensor):
        known[value._layout] = value.detach()
        return value._layout
    return type(value)(_outline(item, known) for item in value) if type(value) in (list, tuple) else value


def _text(value):
    if isinstance(value, Layout):
        return f"{value.dtype.name}{list(value.shape)}" + ("" if value.contiguous else f"/{value.strides}")
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, list | tuple) else repr(value)


def _wild(random, arguments):
    arguments = list(arguments)
    for _ in range(random.choice([0, 1, 1, 1, 1, 2, 3]) if arguments else 0):
        place = random.randrange(len(arguments))
        old, new = arguments[place], _changed(random, arguments[place])
        alike = random.random() < 0.3  # so that a check of one against another passes
        arguments = [new if index == place or (alike and x is old) else x for index, x in enumerate(arguments)]
    return arguments


def _recorded():
    """Each record's calls, as they are before they run."""
    from tests.core.records import RECORDS
    from tests.core.test_ops import Run

    for record in RECORDS.values():
        for call in record.calls:
            keywords, dtype = {}, record.dtypes[0]
            run = Run(wy, record, call, dtype, function=lambda *_, into=keywords, **given: into.update(given))
            yield record, run.arguments, keywords


def _run(function, arguments, keywords):
    for argument in arguments:
        if isinstance(argument, wy.Tensor) and argument.is_floating_point():
            argument.requires_grad_()
    try:
        result = function(wy, *arguments, **keywords)
    except RuntimeError:  # some take no gradient
        result = function(wy, *(x.detach() if isinstance(x, wy.Tensor) else x for x in arguments), **keywords)
    (result[0] if isinstance(result, tuple | list) else result).sum().backward()


def public(scratch):
    """What a user can call, forward and backward."""
    calls = {}
    for record, arguments, keywords in _recorded():
        known = {}
        outline = _outline([*arguments, *keywords.values()], known)
        calls.setdefault(record.name, []).append((record, outline, list(keywords), known))

    def case(random, note):
        record, outline, names, known = random.choice(random.choice(list(calls.values())))
        with suppress(Exception):
            note(f"{record.name} {_text(outline := _wild(random, outline))} {names}")
            arguments, count = _built(random, outline, known), len(outline) - len(names)
            _run(record.function, arguments[:count], dict(zip(names, arguments[count:], strict=True)))

    return case


def _other_ops():
    """Those that no record reaches."""
    weight = wy.nn.Parameter(wy.randn(5, 3).uniform_() + wy.randint(5, (3,)))
    weight.sum().backward()
    wy.optim.AdamW([weight]).step()
    for offsets in (None, wy.zeros(20, 2)):
        codes = wy.ones(20, 32, dtype=wy.int8) if offsets is None else wy.ones(20, 16, dtype=wy.uint8)
        matrix = integers.IntegerMatrix(codes, wy.ones(20, 2), offsets)
        with wy.no_grad():
            integers.integer_layer(wy.nn.Linear(32, 20), matrix)(wy.ones(3, 32))


def ops(scratch):
    """What a cell file can call: also the ops that only derivatives use."""
    calls = {}

    def listen(op, arguments):
        kind = "formulas" if op.__name__.rstrip("_") in FORMULAS else op.__name__
        calls.setdefault(kind, []).append((op, _outline(arguments, known := {}), known))
        return op.apply(arguments)

    for record, arguments, keywords in _recorded():
        with suppress(Exception), tracing(listen):
            _run(record.function, arguments, keywords)
    with tracing(listen):
        _other_ops()
    assert calls.keys() >= {"attention_backward", "unpool", "recur_backward", "adam_", "integer_linear", "integers"}

    def case(random, note):
        op, outline, known = random.choice(random.choice(list(calls.values())))
        with suppress(Exception), wy.no_grad():
            note(f"{op.__name__} {_text(outline := _wild(random, outline))}")
            roles = (parameter.role for parameter in op.parameters)
            op.apply(
                [_built(random, x, known) if r < Role.ATTRIBUTE else x for r, x in zip(roles, outline, strict=True)]
            )

    return case


TARGETS = {target.__name__: target for target in (public, ops)}
