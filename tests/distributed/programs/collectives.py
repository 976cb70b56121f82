"""Every collective against what one process works out from all ranks' inputs."""

import wherry as wy
import wherry_distributed as dist

from .checks import Checks, close, raises

check = Checks()


def inputs(shape, device, dtype=wy.float32):
    """Each rank's, and this one's. They are small whole numbers, so sums are exact in any dtype."""
    generator = wy.Generator().manual_seed(len(shape))
    everyone = wy.randint(1, 4, (dist.world_size(), *shape), generator=generator).to(dtype)
    return everyone, everyone[dist.rank()].to(device).clone()


@check
def all_reduce(device):
    oracles = {"sum": wy.sum, "mean": wy.mean, "max": wy.amax, "min": wy.amin, "product": wy.prod}
    for shape in [(), (0,), (5, 3), (9001,), (700_001,)]:
        for op, oracle in oracles.items():
            everyone, own = inputs(shape, device)
            assert dist.all_reduce(own, op) is own
            close(own, oracle(everyone, 0))
    for dtype in (wy.bfloat16, wy.float16, wy.float64, wy.int32, wy.int64, wy.uint8):
        for shape in [(7,), (40_000,)]:
            everyone, own = inputs(shape, device, dtype)
            close(dist.all_reduce(own), everyone.double().sum(0), 0)
    everyone, own = inputs((4, 6), device)
    dist.all_reduce(own[:, ::2])
    close(own[:, ::2], everyone.sum(0)[:, ::2])
    close(own[:, 1::2], everyone[dist.rank(), :, 1::2])


@check
def all_ranks_get_the_same_bits(device):
    for size in (100, 50_000):
        own = wy.randn(size, generator=wy.Generator().manual_seed(dist.rank())).to(device)
        assert len(set(dist.all_gather_object(dist.all_reduce(own).cpu().numpy().tobytes()))) == 1


@check
def gather_scatter_and_broadcast(device):
    size, rank = dist.world_size(), dist.rank()
    for shape, dtype in [((2 * size, 3 * size), wy.bfloat16), ((size, size * 70_001), wy.float32)]:
        for dim in (0, 1):
            everyone, own = inputs(shape, device, dtype)
            close(dist.all_gather(own, dim), wy.cat(list(everyone), dim), 0)
            close(dist.reduce_scatter(own, "sum", dim), everyone.sum(0).chunk(size, dim)[rank], 0)
        close(dist.all_to_all(own), wy.cat([each.chunk(size)[rank] for each in everyone]), 0)
        close(dist.broadcast(own, size - 1), everyone[-1], 0)
    sizes = [(rank + peer) % 3 for peer in range(size)]
    rows = wy.full((sum(sizes), 2), float(rank), device=device)
    expected = [[peer] * 2 for peer in range(size) for _ in range(sizes[peer])]
    assert dist.all_to_all(rows, sizes).tolist() == expected
    assert dist.all_gather_object({"rank": rank}) == [{"rank": each} for each in range(size)]


@check
def send_and_receive(device):
    size, rank = dist.world_size(), dist.rank()
    for shape in [(3,), (300_000,)] * (size > 1):
        everyone, own = inputs(shape, device)
        if rank:  # a chain, since on a GPU the first message between two ranks waits for its receiver
            close(dist.recv(wy.empty_like(own), rank - 1), everyone[rank - 1], 0)
        if rank + 1 < size:
            dist.send(own, rank + 1, async_op=True).wait()
    raises(ValueError, lambda: dist.send(wy.ones(1, device=device), rank), "another")


@check
def in_the_background(device):
    everyone, own = inputs((200_000,), device)
    first, second = own.clone(), own.clone()
    works = [dist.all_reduce(first, async_op=True), dist.all_gather(own, async_op=True)]
    works.append(dist.broadcast(second, async_op=True))
    close(dist.reduced(own, "max"), everyone.amax(0))
    for work, expected in zip(works, [everyone.sum(0), everyone.flatten(), everyone[0]], strict=True):
        close(work.wait(), expected, 0)


@check
def groups(device):
    everyone, own = inputs((5,), device)
    group = dist.world().split(dist.rank() % 2)
    assert group.ranks == tuple(range(dist.rank() % 2, dist.world_size(), 2))
    close(dist.all_reduce(own, group=group), everyone[dist.rank() % 2 :: 2].sum(0))
    assert (dist.new_group([0]) is None) == (dist.rank() > 0)


@check
def derivatives(device):
    size, rank = dist.world_size(), dist.rank()
    cases = [
        (lambda x: dist.all_reduce(x * 1, "mean"), lambda xs, r: xs.mean(0)),
        (lambda x: dist.broadcast(x * 1, size - 1), lambda xs, r: xs[-1]),
        (lambda x: dist.all_gather(x, 1), lambda xs, r: wy.cat(list(xs), 1)),
        (lambda x: dist.reduce_scatter(x, "mean"), lambda xs, r: xs.mean(0).chunk(size)[r]),
        (dist.all_to_all, lambda xs, r: wy.cat([x.chunk(size)[r] for x in xs])),
    ]
    for collective, oracle in cases:
        everyone, own = inputs((2 * size, 3), device)
        everyone.requires_grad_(), own.requires_grad_()
        (collective(own).sin().sum() * (rank + 1)).backward()
        sum(oracle(everyone, r).sin().sum() * (r + 1) for r in range(size)).backward()
        close(own.grad, everyone.grad[rank])


@check
def gradients_go_back_along_a_chain(device):
    size, rank = dist.world_size(), dist.rank()
    for receive in (dist.received, lambda like, src: dist.recv(like * 1, src)):
        everyone, own = inputs((4, 3), device)
        everyone.requires_grad_(), own.requires_grad_()
        like = wy.empty(3, 4, device=device, requires_grad=True)
        state = (own.t() * (receive(like, rank - 1) if rank else 1)).sin()
        (dist.send(state, rank + 1) if rank + 1 < size else state.square().sum()).backward()
        whole = 1
        for weight in everyone:
            whole = (weight.t() * whole).sin()
        whole.square().sum().backward()
        close(own.grad, everyone.grad[rank])
        assert like.grad is None or not like.grad.any()


@check
def gradients_go_back_around_a_ring(device):
    size, rank = dist.world_size(), dist.rank()
    if size == 1 or device != "cpu":  # on a GPU the first message between two ranks waits for its receiver
        return
    everyone, own = inputs((300_000,), device)
    state, whole, loss = own.requires_grad_(), everyone.requires_grad_(), 0
    for _ in range(2):
        work = dist.send(state, (rank + 1) % size, async_op=True)
        state, whole = (dist.received(state, (rank - 1) % size) * own).sin(), (whole.roll(1, 0) * everyone).sin()
        loss = loss + work.wait()
    (loss + state.sum() * (rank + 1)).backward()
    (whole.sum(1) * wy.arange(1, size + 1)).sum().backward()
    close(own.grad, everyone.grad[rank], 1e-4)


@check
def a_leaf_only_takes_the_values(device):
    """So a program can still carry the gradient back by itself."""
    x = wy.full((3,), dist.rank() + 2.0, device=device, requires_grad=True)
    if dist.rank() == 1:
        dist.recv(x, 0).square().sum().backward()
        assert dist.send(x.grad, 0) is None
    elif dist.rank() == 0 and dist.world_size() > 1:
        zero = dist.send(y := x * 2, 1)
        raises(RuntimeError, lambda: wy.autograd.grad(zero, x, create_graph=True), "send", "only once")
        y.backward(dist.recv(wy.empty_like(y), 1))
        close(x.grad, [16] * 3)


@check
def a_write_is_seen_by_autograd(device):
    saved, weight = wy.ones(3, device=device), wy.ones(3, device=device, requires_grad=True)
    loss = (saved * weight).sum()
    dist.broadcast(saved)
    raises(RuntimeError, loss.backward, "modified")


@check
def ranks_that_disagree_are_named(device):
    if dist.world_size() == 1:
        return
    odd, x = dist.rank() == 1, wy.ones(4, device=device)
    named = "rank 1 reached all_reduce((5,) of float32", "all_reduce((4,) of float32"
    raises(dist.MismatchError, lambda: dist.all_reduce(x.new_ones(4 + odd)), *named)
    raises(dist.MismatchError, dist.barrier if odd else lambda: dist.all_gather(x), "rank 1 reached barrier()")
    raises(dist.MismatchError, lambda: dist.all_reduce(x, "max" if odd else "sum"), "max", "sum")
    close(dist.all_reduce(x), [dist.world_size()] * 4)


if __name__ == "__main__":
    check.main()
