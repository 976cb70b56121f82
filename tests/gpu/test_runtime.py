"""Devices, transfers, streams, graphs, memory and mistakes."""

import copy
import io
import pickle

import numpy as np
import pytest

import wherry as wy
from tests.oracle import assert_close
from wherry import _native, nn
from wherry.nn import functional as F

pytestmark = pytest.mark.gpu


def test_a_tensor_goes_there_and_back_with_its_gradient():
    x = wy.randn(4, 6, requires_grad=True)
    there = x[:, ::2].t().to("cuda", wy.float64)
    assert (there.device, there.is_cuda, there.dtype) == (wy.device("cuda:0"), True, wy.float64)
    assert there.cuda() is there.to("cuda:0") is there
    assert there.tolist() == x[:, ::2].t().tolist()
    assert "device='cuda:0'" in repr(there)
    there.square().sum().cpu().backward()
    assert not x.grad.is_cuda
    assert_close(x.grad[:, ::2], 2 * x[:, ::2])


def test_new_tensors_follow_their_model():
    x = wy.ones(2, device="cuda")
    made = wy.zeros_like(x), x.new_full((1,), 2), x.new_tensor([1]), wy.randn_like(x), wy.ones(2).type_as(x)
    assert all(tensor.is_cuda for tensor in made)
    assert wy.arange(1, 2, 0.25, device="cuda").tolist() == [1, 1.25, 1.5, 1.75]
    assert sorted(wy.randperm(9, device="cuda").tolist()) == list(range(9))


def test_copies_cross_devices_with_broadcasting_and_conversion():
    there, here = wy.zeros(2, 3, dtype=wy.int64, device="cuda"), wy.zeros(3, 2)
    there.copy_(wy.tensor([1.0, 2, 3]))
    there[0, wy.tensor([2])] = wy.tensor([7])
    assert here.copy_(there.t()).tolist() == [[1, 1], [2, 2], [7, 3]]
    assert there[[1], wy.tensor([True, False, True])].tolist() == [1, 3]


def test_a_scalar_on_the_cpu_joins_any_device():
    factor = wy.tensor(3.0, requires_grad=True)
    (wy.ones(4, device="cuda") * factor).sum().backward()
    assert (factor.grad.device.type, factor.grad.item()) == ("cpu", 4)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x + wy.ones(2), RuntimeError, r"add: .* one device, got cuda:0 and cpu; move one with \.to"),
        (lambda x: wy.ones(2, 2) @ x, RuntimeError, "matmul: .* one device"),
        (lambda x: wy.tensor(1.0).add_(x.sum()), RuntimeError, "add_: .* one device"),
        (lambda x: wy.cat([x, wy.ones(2)]), RuntimeError, "cat: .* one device"),
        (lambda x: x.numpy(), TypeError, r"use tensor\.cpu\(\)\.numpy\(\)"),
        (lambda x: x.to("cuda:63"), RuntimeError, "there is no cuda:63; this machine has"),
        (lambda x: setattr(x, "grad", wy.ones(2)), RuntimeError, "same shape, dtype and device"),
        (lambda x: x[wy.tensor([2])].tolist(), IndexError, "index 2 is out of bounds for size 2"),
        (lambda x: F.cross_entropy(x[None], x.new_tensor([5]).long()).item(), IndexError, "target 5"),
        (lambda x: (x.long() // 0).tolist(), RuntimeError, "divided by zero"),
    ],
)
def test_a_mistake_names_its_cause_and_the_gpu_goes_on(mistake, error, message):
    x = wy.ones(2, device="cuda")
    with pytest.raises(error, match=message):
        mistake(x)
    assert (x + 1).tolist() == [2, 2]


def test_running_out_of_memory_leaves_the_process_working():
    kept = wy.arange(5, device="cuda")
    with pytest.raises(wy.cuda.OutOfMemoryError, match=r"could not allocate 4,096\.00 GiB.* smaller batch"):
        wy.empty(1 << 40, device="cuda")
    assert (kept * 2).tolist() == [0, 2, 4, 6, 8]


def test_cached_memory_is_used_again_and_given_up_when_it_is_in_the_way():
    wy.cuda.empty_cache()
    wy.cuda.reset_peak_memory_stats()
    held, reserved, size = wy.cuda.memory_allocated(), wy.cuda.memory_reserved(), 64 << 20
    address = wy.empty(size, dtype=wy.uint8, device="cuda").data_ptr()
    assert wy.empty(size, dtype=wy.uint8, device="cuda").data_ptr() == address
    assert (wy.cuda.memory_allocated(), wy.cuda.max_memory_allocated()) == (held, held + size)
    wy.cuda.set_per_process_memory_fraction((reserved + 2.5 * size) / wy.cuda.get_device_properties().total_memory)
    try:
        wy.empty(2 * size, dtype=wy.uint8, device="cuda")
    finally:
        wy.cuda.set_per_process_memory_fraction(1)
    wy.cuda.empty_cache()
    assert wy.cuda.memory_reserved() == reserved


def test_an_op_reads_overlapping_memory_before_it_writes():
    x = wy.arange(6, device="cuda")
    x[1:] += x[:-1]
    assert x.tolist() == [0, 1, 3, 5, 7, 9]


def test_autocast_is_for_one_kind_of_device():
    here, there = wy.ones(2, 2), wy.ones(2, 2, device="cuda")
    with wy.autocast("cuda"):
        assert [(x @ x).dtype for x in (here, there)] == [wy.float32, wy.float16]
        with wy.autocast("cpu"):
            assert [(x @ x).dtype for x in (here, there)] == [wy.bfloat16, wy.float16]


def test_a_rounded_weight_never_outlives_a_change():
    weight, graph = wy.ones(8, 8, device="cuda"), wy.cuda.CUDAGraph()

    def product():
        return wy.matmul(weight, weight, precision=wy.bfloat16)[0, 0]

    assert product().item() == 8
    weight *= 2
    assert product().item() == 32
    with wy.cuda.graph(graph):
        result = product()
        weight *= 2
    for expected in (32, 128):
        graph.replay()
        assert (result.item(), product().item()) == (expected, 4 * expected)


def test_weights_are_rounded_together():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)).cuda(), wy.randn(3, 8, device="cuda")
    with wy.no_grad(), wy.autocast("cuda", wy.bfloat16):
        model(x)
        for weight in model.parameters():
            weight += 1
        assert all(map(_native.outdated_copy, model.parameters()))
        wy.cuda.round_weights(model.parameters())
        assert not any(map(_native.outdated_copy, model.parameters()))
        assert_close(model(x), copy.deepcopy(model)(x), 0)


def test_a_scaler_keeps_small_float16_gradients_and_skips_overflows():
    weight, scaler = nn.Parameter(wy.ones(1, 1, device="cuda")), wy.amp.GradScaler(init_scale=2.0**44)
    stepper, seen = wy.optim.SGD([weight], 2.0**27), []
    for _ in range(2):
        stepper.zero_grad()
        with wy.autocast("cuda"):
            loss = (weight @ wy.ones(1, 1, device="cuda")).float().sum() * 2.0**-28
        scaler.scale(loss).backward()
        scaler.step(stepper)
        scaler.update()
        seen.append((weight.item(), scaler.get_scale()))
    assert seen == [(1, 2.0**43), (0.5, 2.0**43)]


def test_pinned_copies_overlap_on_streams():
    side, source = wy.cuda.Stream(), wy.randn(1000, 30).t().pin_memory()
    assert source.is_pinned()
    assert not source.clone().is_pinned()
    start, end = wy.cuda.Event(enable_timing=True).record(), wy.cuda.Event(enable_timing=True)
    with wy.cuda.stream(side):
        assert wy.cuda.current_stream() is side
        there = source.to("cuda", non_blocking=True)
    wy.cuda.current_stream().wait_stream(side)
    there.record_stream(wy.cuda.current_stream())
    back = (there * 2).to("cpu", non_blocking=True)
    del there
    end.record().synchronize()
    assert end.query()
    assert start.elapsed_time(end) > 0
    assert back.is_pinned()
    assert_close(back, source * 2)


def test_a_loader_pins_its_batches():
    data = wy.utils.data.TensorDataset(wy.arange(6))
    [[batch]] = wy.utils.data.DataLoader(data, 6, pin_memory=True)
    assert batch.is_pinned()
    assert batch.cuda(non_blocking=True).tolist() == list(range(6))


def make_model():
    wy.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 3))
    )


@pytest.mark.parametrize("optimizer", [wy.optim.AdamW, wy.optim.SGD, wy.optim.RMSprop])
def test_a_replayed_training_step_equals_the_eager_one_on_the_cpu(optimizer):
    def train(device):
        model = make_model().to(device)
        stepper, batches = optimizer(model.parameters(), 0.01), wy.randn(4, 5, 2, 4, 4).to(device)
        inputs, targets, graph = batches[0].clone(), wy.randint(3, (5,)).to(device), wy.cuda.CUDAGraph()
        wy.manual_seed(1)

        def step():
            F.cross_entropy(model(inputs), targets).backward()
            stepper.step()
            stepper.zero_grad()

        step()
        if device == "cuda":
            with wy.cuda.graph(graph):
                step()
        for batch in batches[1:]:
            inputs.copy_(batch)
            graph.replay() if device == "cuda" else step()
        return model.state_dict()

    assert_close(train("cuda"), train("cpu"), 1e-4)


def test_reading_a_value_during_capture_is_refused_and_the_gpu_goes_on():
    x = wy.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="while a graph is captured"), wy.cuda.graph(wy.cuda.CUDAGraph()):
        x.sum().item()
    assert (x + 1).tolist() == [2, 2]


def test_checkpointing_repeats_the_dropout_of_a_gpu():
    def gradient(run):
        x = wy.ones(64, device="cuda", requires_grad=True)
        wy.manual_seed(2)
        run(lambda x: F.dropout(x, 0.5), x).sum().backward()
        return x.grad

    assert_close(gradient(wy.utils.checkpoint.checkpoint), gradient(lambda f, x: f(x)))


def test_state_moves_between_devices():
    model = make_model().cuda()
    stepper = wy.optim.AdamW(model.parameters())
    model(wy.randn(5, 2, 4, 4, device="cuda")).sum().backward()
    stepper.step()
    file, state = io.BytesIO(), {"model": model.state_dict(), "optimizer": stepper.state_dict()}
    wy.save(state, file)
    assert wy.load(io.BytesIO(file.getvalue()), "cuda")["model"]["0.weight"].is_cuda
    loaded, other = wy.load(io.BytesIO(file.getvalue())), make_model().cuda()
    other.load_state_dict(loaded["model"])
    (resumed := wy.optim.AdamW(other.parameters())).load_state_dict(loaded["optimizer"])
    assert all(x.is_cuda for own in resumed.state.values() for x in own.values())
    for twin in (other, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert all(x.is_cuda for x in twin.state_dict().values())
        assert_close(twin.state_dict(), state["model"], 0)
    assert not any(x.is_cuda or x.grad.is_cuda for x in model.cpu().parameters())


@pytest.mark.parametrize(
    "make", [lambda: nn.LSTM(6, 4, 2, bidirectional=True), lambda: nn.TransformerEncoderLayer(6, 2, 8, 0.0)]
)
def test_modules_run_where_their_weights_are(make):
    module, x = make(), wy.randn(5, 3, 6)
    expected = module(x)
    assert_close(module.cuda()(x.cuda()), expected)


def test_two_gpus_keep_their_tensors_apart():
    if wy.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    first = wy.arange(3.0, device="cuda:0")
    with wy.cuda.device(1):
        second = wy.ones(3, device="cuda")
    assert (first.to(second.device) + second).tolist() == [1, 2, 3]
    with pytest.raises(RuntimeError, match="cuda:1 and cuda:0"):
        first + second


def test_dlpack_shares_memory_with_itself():
    x = wy.zeros(3, device="cuda")
    wy.from_dlpack(x[1:]).add_(1)
    assert x.tolist() == [0, 1, 1]


@pytest.mark.real_gpu
@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_dlpack_shares_memory_and_orders_streams(name):
    library = pytest.importorskip(name)
    if name == "torch" and not library.cuda.is_available():
        pytest.skip("this PyTorch is built for the CPU")
    with wy.cuda.stream(wy.cuda.Stream()):
        x = wy.ones(1 << 24, device="cuda").cumsum(0)
        theirs = library.from_dlpack(x)
        theirs *= 2
        back = wy.from_dlpack(theirs)
        assert back.data_ptr() == x.data_ptr()
        np.testing.assert_array_equal(back[-2:].cpu().numpy(), [2**25 - 2, 2**25])
