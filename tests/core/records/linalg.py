"""linalg, fft and complex numbers. A factor that is unique only up to signs is compared through a form that is not."""

from math import inf

from .record import WIDE_FLOATS, Bad, Call, Positive, T, Values, record


def linalg(name, function, *shapes, **options):
    calls = [Call(*(T(*shape) for shape in (group if isinstance(group, list) else [group]))) for group in shapes]
    record(
        f"linalg.{name}",
        *calls,
        function=lambda library, *x: function(library.linalg, *x),
        dtypes=WIDE_FLOATS,
        tolerance=10,
        **options,
    )


def definite(x):
    return x @ x.mT + x.new_ones(x.shape[-1]).diag()


SQUARE, ANY = [(3, 3), (2, 4, 4)], [(3, 3), (2, 5, 3), (2, 4)]
SINGULAR = Bad(RuntimeError, "linalg.inv: singular", Values([[1, 2], [2, 4]]))
linalg("inv", lambda la, x: la.inv(x), *SQUARE, bad=[SINGULAR, Bad(RuntimeError, "square", T(2, 3))])
linalg("det", lambda la, x: la.det(x), *SQUARE)
linalg("slogdet", lambda la, x: la.slogdet(x), *SQUARE)
linalg("solve", lambda la, a, b: la.solve(definite(a), b), [(3, 3), (3,)], [(2, 3, 3), (3, 4)], [(2, 3, 3), (2, 3)])
linalg(
    "solve_triangular",
    lambda la, a, b: [
        la.solve_triangular(definite(a), b, upper=True),
        la.solve_triangular(a, b, upper=False, left=False, unitriangular=True),
    ],
    [(3, 3), (3, 3)],
)
linalg("cholesky", lambda la, x: [la.cholesky(definite(x), upper=upper) for upper in (False, True)], *SQUARE)
linalg("eigh", lambda la, x: [la.eigvalsh(x + x.mT), la.eigh(x + x.mT).eigenvectors ** 2], *SQUARE)
linalg("qr", lambda la, x: [factor**2 for factor in la.qr(x)], *ANY[:2])
linalg("svd", lambda la, x: [la.svdvals(x), *(factor**2 for factor in la.svd(x, full_matrices=False))], *ANY)
linalg("pinv", lambda la, x: la.pinv(x), *ANY)
linalg("lstsq", lambda la, a, b: la.lstsq(a, b).solution, [(6, 3), (6, 2)], differentiable=1)
linalg("matrix_rank", lambda la, x: la.matrix_rank(x @ x.mT), *ANY, differentiable=0)
linalg("matrix_power", lambda la, x: [la.matrix_power(definite(x) / 4, n) for n in (0, 1, 5, -2)], (3, 3))
linalg("multi_dot", lambda la, *x: la.multi_dot(x), [(2, 3), (3, 4), (4,)])
linalg(
    "norm",
    lambda la, x: [la.norm(x), la.norm(x, 1, 0), *(la.norm(x, p) for p in ("fro", "nuc", 1, -1, 2, -2, inf))],
    (3, 4),
)
linalg("vector_norm", lambda la, x: la.vector_norm(x, 3, (0, 2), True), (2, 3, 4))


def on_complex(name, function, *calls, **options):
    """`function(library, z, ...)` gets the first two tensors as one complex one."""

    def run(library, real, imag, *arguments, **keywords):
        results = function(library, library.complex(real, imag), *arguments, **keywords)
        return [library.view_as_real(x + 0) if x.is_complex() else x for x in results]

    record(name, *calls, function=run, dtypes=WIDE_FLOATS, **options)


on_complex(
    "complex arithmetic",
    lambda library, z, x: [
        z + x,
        2 - z,
        z * z[0],
        z * 2j,
        x / z,
        z / 3,
        -z,
        z**2,
        z.exp(),
        z.log(),
        z.sqrt(),
        z.abs(),
        z.angle(),
        z.conj(),
        z.real,
        z.imag,
        z.sum(0),
        z.mean(),
        z @ z.conj().t(),
        z[[1, 1]],
        library.polar(x, x),
        library.cat([z, x[None]]),
        library.view_as_complex(library.stack([x, x], 1)),
        z.clone().mul_(z),
        library.where(x > 1, z, 0),
        z == z,
    ],
    Call(T(2, 3), T(2, 3), Positive(3)),
    bad=[Bad(RuntimeError, "broadcast", T(2), T(2), T(3))],
)
for name in ("fft", "ifft", "rfft", "irfft"):

    def transform(suffix, name=name):
        return lambda library, z, **given: [
            getattr(library.fft, name + suffix)(z.real if name == "rfft" else z, **given)
        ]

    PARTS = T(3, 4, 5), T(3, 4, 5)
    sizes = [{}, {"n": 7, "dim": 1, "norm": "ortho"}, {"n": 2, "dim": 0, "norm": "forward"}, {"n": 12}]
    on_complex(f"fft.{name}", transform(""), *(Call(*PARTS, **options) for options in sizes))
    on_complex(f"fft.{name}2", transform("2"), Call(*PARTS), Call(*PARTS, s=(3, 6)))
    on_complex(f"fft.{name}n", transform("n"), Call(*PARTS), Call(*PARTS, dim=(2, 0), norm="ortho"))
for name in ("fftshift", "ifftshift"):
    record(f"fft.{name}", Call(T(3, 4)), Call(T(3, 5), 1))
for name in ("fftfreq", "rfftfreq"):
    record(f"fft.{name}", Call(5), Call(4, 0.5), differentiable=0)
