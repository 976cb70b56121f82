import torch
import torch.nn.functional as TF

from .layers import dropped, functional
from .record import Bad, Call, Fixed, Index, T


def widely(function):
    """A reference that rounds once, as a fused op does."""

    def reference(_, first, *rest, **options):
        wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in (first, *rest)]
        return function(*wide, **options).to(first.dtype)

    return reference


def rotate(x, cos, sin):
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)[:, None]
    return torch.cat([turned.real, turned.imag], -1)


def angles(*shape):
    return [T(*shape, low=-1, high=1, constant=True)] * 2


functional(
    "rotary_embedding",
    Call(T(5, 3, 38), *angles(5, 19)),
    Call(T(300, 1, 64), *angles(300, 32)),
    Call(T(0, 2, 4), *angles(0, 2)),
    reference=widely(rotate),
    bad=[
        Bad(RuntimeError, "even size", T(2, 1, 3), *angles(2, 1)),
        Bad(RuntimeError, "cos and sin must be", T(2, 1, 4), *angles(2, 4)),
    ],
)
functional("swiglu", Call(T(3, 37), T(3, 37)), Call(T(4, 1), T(5)), reference=widely(lambda x, y: TF.silu(x) * y))


def add_rms_norm(_, x, residual, weight=None, dropout_p=0.0):
    total = residual + dropped(x, dropout_p)
    return TF.rms_norm(total, total.shape[-1:], weight, 1e-6), total


functional("add_rms_norm", Call(T(40, 19), T(40, 19), T(19), dropout_p=0.25), reference=add_rms_norm)
functional(
    "low_rank_linear",
    Call(T(9, 7), T(300, 7), T(300), T(9, 3), T(300, 3)),
    Call(T(2, 3, 5), T(4, 5), None, T(2, 3, 2), T(4, 2)),
    Call(T(1, 64), T(5, 64, low=-0.3, high=0.3), None, T(1, 2), T(5, 2)),
    reference=widely(lambda x, weight, bias, low, up: TF.linear(x, weight, bias) + TF.linear(low, up)),
    bad=[
        Bad(RuntimeError, "outputs, rank", T(2, 3), T(4, 3), None, T(2, 1), T(4, 2)),
        Bad(RuntimeError, "the input's rows", T(2, 3), T(4, 3), None, T(3, 1), T(4, 1)),
    ],
)


def linear_cross_entropy(_, x, weight, target, chunk_size=None, **options):
    logits = TF.linear(x, weight)
    return TF.cross_entropy(logits.to(torch.promote_types(logits.dtype, torch.float32)), target, **options)


functional(
    "linear_cross_entropy",
    Call(T(9, 5), T(37, 5), Index(9, high=37)),
    Call(T(9, 5), T(37, 5), Index(9, high=37), chunk_size=4),
    Call(T(4, 5), T(7, 5, constant=True), Fixed([0, -100, 6, -100]), reduction="sum", chunk_size=1),
    Call(T(4, 5, constant=True), T(7, 5), Fixed([0, 3, 6, 3]), ignore_index=3, chunk_size=3),
    reference=linear_cross_entropy,
    bad=[
        Bad(ValueError, "rows, features", T(2, 3), T(4, 3), Fixed([1])),
        Bad(ValueError, "reduction", T(1, 3), T(4, 3), Fixed([1]), reduction="none"),
    ],
)
