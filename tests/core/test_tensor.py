import copy
import pickle

import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close, run_python
from wherry import _native
from wherry._dtypes import DTYPES
from wherry._op import OPS


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_numpy_shares_memory_both_ways(dtype):
    array = np.zeros((3, 4), dtype.numpy)
    tensor = wy.from_numpy(array[:, ::2].T)
    assert (tensor.dtype, tensor.shape, tensor.stride()) == (dtype, (2, 3), (2, 4))
    tensor[1, 2] = 1
    assert array[2, 2] == 1
    tensor[0].numpy()[1] = 1
    assert array[1, 0] == 1


@pytest.mark.parametrize("name", DTYPES)
def test_dlpack_shares_memory_with_pytorch(name):
    theirs = torch.zeros(3, 4, dtype=getattr(torch, name))
    ours = wy.from_dlpack(theirs[1:].t())
    ours[0, 0] = 1
    back = torch.from_dlpack(ours[2])
    del ours
    back[1] = 1
    assert theirs.nonzero().tolist() == [[1, 0], [2, 2]]


def test_exported_memory_lives_exactly_as_long_as_its_users():
    before = wy.cpu.memory_allocated()
    arrays = [wy.ones(1000).numpy(), np.from_dlpack(wy.ones(1000)), wy.ones(1000).__dlpack__()]
    wy.zeros(1000)
    assert wy.cpu.memory_allocated() == before + 12000
    assert arrays[0].sum() == arrays[1].sum() == 1000
    del arrays
    assert wy.cpu.memory_allocated() == before


def test_read_only_memory_stays_so():
    tensor = wy.from_numpy(np.frombuffer(b"abc", np.uint8))
    with pytest.raises(RuntimeError, match="read-only"):
        tensor[1:].add_(1)
    assert not tensor.numpy().flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable


def test_tensor_copies_any_array():
    array = np.arange(6, dtype=">i4").reshape(2, 3)[:, ::-1]
    assert wy.tensor(array).tolist() == [[2, 1, 0], [5, 4, 3]]
    assert wy.tensor(np.arange(2, dtype=np.uint16), dtype=wy.int64).tolist() == [0, 1]
    assert not np.shares_memory(wy.tensor(plain := np.ones(2)).numpy(), plain)


def test_numpy_scalars_are_numbers():
    x = wy.ones(2)
    assert_close((np.float64(2) * x, x * np.float32(2), x + np.int64(1)), (2 * x,) * 3)
    assert x.view(np.int64(1), -1)[np.int64(0)].shape == (2,)


def test_every_half_and_bfloat16_converts_as_in_pytorch(instruction_set):
    patterns = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    floats = torch.randint(-(2**31), 2**31, (200_000,), dtype=torch.int32, generator=torch.manual_seed(0)).view(
        torch.float32
    )
    for name in ("float16", "bfloat16"):
        narrow = patterns.view(getattr(torch, name))
        assert_close(wy.from_dlpack(narrow).float(), narrow.float(), 0)
        ties = (narrow.float()[:-1] / 2 + narrow.float()[1:] / 2).contiguous()
        for values in (floats, ties):
            assert_close(wy.from_dlpack(values).to(getattr(wy, name)), values.to(getattr(torch, name)), 0)


@pytest.mark.parametrize(
    "name", "exp exp2 expm1 log log2 log10 log1p tanh erf sigmoid sin cos tan atan asin acos atanh".split()
)
def test_float32_functions_are_within_a_few_units_of_the_last_place(name, instruction_set):
    sizes = torch.cat([torch.logspace(-37, 38, 100_000), torch.linspace(0, 87, 100_000)])
    values = torch.cat([sizes, -sizes])
    expected = getattr(torch, name)(values.double()).float().numpy()
    np.testing.assert_allclose(getattr(wy, name)(wy.from_dlpack(values)).numpy(), expected, 6e-7, 2e-38)


def test_logarithms_of_powers_are_whole():
    assert (2.0 ** wy.arange(-140, 127)).log2().tolist() == list(range(-140, 127))
    assert (10.0 ** wy.arange(0, 11)).log10().tolist() == list(range(11))


def test_a_view_works_whatever_order_an_op_chose():
    images = wy.nn.functional.conv2d(wy.randn(2, 3, 4, 4), wy.randn(5, 3, 1, 1))
    expected = images.reshape(2, -1)
    assert_close(images[:1].view(-1), expected[0], 0)
    with pytest.raises(RuntimeError, match="read-only"):
        images[:1].view(-1).zero_()
    stand_in = images.detach().view(-1)
    images.mul_(1)
    with pytest.raises(RuntimeError, match="has since been modified"):
        stand_in.sum()
    del stand_in
    flat = images.view(2, -1)
    assert_close(flat, expected, 0)
    flat[0].zero_()
    assert images[0].abs().sum() == 0


def test_a_write_reads_an_overlapping_source_first():
    x = wy.arange(100_000.0)
    x[1:] += x[:-1]
    assert_close(x[1:], wy.arange(1.0, 199_999, 2), 0)
    order = wy.arange(4)
    order[wy.tensor([1, 2, 3, 0])] = order
    assert order.tolist() == [3, 0, 1, 2]
    square = wy.arange(9.0).view(3, 3)
    assert square.add_(square.t()).tolist() == [[0, 4, 8], [4, 8, 12], [8, 12, 16]]


def test_numbers_are_not_part_of_a_plan_and_the_cache_is_bounded():
    x = wy.ones(3)
    _native.forget_plans(OPS["mul"])
    assert [(x * float(factor))[0].item() for factor in range(50)] == list(range(50))
    assert _native.forget_plans(OPS["mul"]) == 1
    for size in range(5000):
        wy.empty(size)
    assert _native.forget_plans(OPS["allocate"]) <= 2048


def test_a_list_that_changes_does_not_change_a_kept_plan():
    x, dims = wy.arange(4).view(2, 2), [0]
    wy.flip(x, dims)
    dims[0] = 1
    assert wy.flip(x, [0]).tolist() == [[2, 3], [0, 1]]


def test_numpy_spellings_sliced_sizes_and_older_constructors():
    x = wy.Tensor([[1, 2, 3], [4, 5, 6]])
    assert x.sum(axis=1, keepdims=True).tolist() == [[6], [15]]
    assert wy.mean(x, axis=0).tolist() == [2.5, 3.5, 4.5]
    assert x.shape[1:].numel() == 3
    assert_close(x + np.ones(3, "float32"), x + 1)
    assert [row.tolist() for row in reversed(x.type(wy.LongTensor))] == [[4, 5, 6], [1, 2, 3]]
    assert (wy.Tensor(2, 5).shape, wy.LongTensor([1.5]).tolist(), wy.FloatTensor().shape) == ((2, 5), [1], (0,))
    with pytest.raises(TypeError, match="two values"):
        x.mean(dim=0, axis=1)


def test_printing():
    assert repr(wy.tensor([[1.5, 2], [3, 4]])) == "tensor([[1.5, 2.0],\n        [3.0, 4.0]])"
    assert repr(wy.ones(1, dtype=wy.bfloat16)) == "tensor([1.], dtype=wherry.bfloat16)"
    assert repr(wy.ones((), requires_grad=True) * 2) == "tensor(2., grad_fn=<op mul>)"
    assert repr(wy.zeros(0, 2)) == "tensor([], size=(0, 2))"
    assert len(repr(wy.zeros(1000, 1000))) < 400
    assert run_python("wy.set_printoptions(precision=2); print(wy.tensor([1 / 3]))") == "tensor([0.33])"
    assert f"{wy.tensor(0.25):.1%}" == "25.0%"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_type_values_and_ties(duplicate):
    parameter = wy.nn.Parameter(wy.randn(2, 3).bfloat16().t())
    first, second = duplicate([parameter, parameter])
    assert first is second
    assert (type(first), first.requires_grad) == (wy.nn.Parameter, True)
    assert first.data_ptr() != parameter.data_ptr()
    assert_close(first, parameter, 0)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda: wy.zeros(2**40, 2**40), RuntimeError, "too large"),
        (lambda: wy.zeros(2**50), MemoryError, "could not allocate"),
        (lambda: wy.zeros(2**70), OverflowError, "too big"),
        (lambda: wy.zeros(-1), RuntimeError, "negative"),
        (lambda: wy.zeros(1.5), TypeError, "integer"),
        (lambda: wy.zeros([1] * 17), RuntimeError, "at most 16"),
        (lambda: wy.zeros(1, dtype=np.float32), TypeError, "dtype such as"),
        (lambda: wy.zeros(1, device="tpu"), RuntimeError, "expected a device"),
        (lambda: wy.zeros(1).to("tpu"), RuntimeError, "expected a device"),
        (lambda: wy.zeros(1, layout=0), TypeError, "layout"),
        (lambda: wy.zeros(2).sum(axes=0), TypeError, "unexpected argument 'axes'"),
        (lambda: wy.zeros(2)[2**70], IndexError, "cannot fit"),
        (lambda: wy.zeros(2).item(), RuntimeError, "2 elements"),
        (lambda: bool(wy.zeros(2)), RuntimeError, "ambiguous"),
        (lambda: len(wy.zeros(())), TypeError, "0-d"),
        (lambda: wy.zeros(2) + "a", TypeError, "unsupported operand"),
        (lambda: wy.zeros(2) @ wy.zeros(2).double(), RuntimeError, "dtypes must match"),
        (lambda: wy.zeros(2).long().add_(0.5), RuntimeError, "cannot be stored"),
        (lambda: wy.zeros(2) & wy.zeros(2), RuntimeError, "integer or bool"),
        (lambda: wy.ones(2).long() // 0, RuntimeError, "divided by zero"),
        (lambda: wy.cat([wy.zeros(2), 3]), TypeError, "list of tensors"),
        (lambda: wy.tensor(["a"]), TypeError, "must be numbers"),
        (lambda: wy.tensor([[1], [1, 2]]), ValueError, "inhomogeneous"),
        (lambda: wy.from_numpy(np.zeros(2, np.uint16)), TypeError, "uint16 is not supported"),
        (lambda: wy.from_numpy(np.zeros(2)[::-1]), ValueError, "negative strides"),
        (lambda: wy.from_dlpack(3), TypeError, "DLPack"),
        (lambda: setattr(wy.zeros(2), "grad", wy.zeros(3)), RuntimeError, "same shape"),
    ],
)
def test_mistakes_name_their_cause(program, error, message):
    with pytest.raises(error, match=message):
        program()
    assert (wy.ones(2) + 1).tolist() == [2, 2]
