import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import wherry as wy
from tests.oracle import assert_close, run_python
from wherry._cores import available_cores
from wherry.nn import functional as F


def heavy_step(x, weight):
    """Large enough that every kernel splits its work."""
    x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
    hidden = F.linear_activation(x, weight, weight[:, 0], "gelu").view(-1, 4, 75)
    mixed = F.packed_attention(hidden, hidden, hidden, wy.tensor([0, 10, 400, 701])).view(701, 300)
    normal = F.add_layer_norm(
        mixed, F.embedding(wy.arange(701) % 7, weight)[:, :300], weight[0, :300], weight[1, :300]
    )[0]
    loss = F.cross_entropy(normal, wy.arange(701) % 300) + x.sum(0).square().mean() + x.exp().mean()
    loss.backward()
    wy.optim.AdamW([x, weight]).step(grad_scale=1 / wy.nn.utils.get_total_norm([x.grad, weight.grad]))
    return loss, x.grad, weight.grad, x, weight


def test_results_do_not_depend_on_the_number_of_threads(threads, instruction_set):
    inputs = wy.randn(701, 700), wy.randn(300, 700) / 20
    results = []
    for count in (1, 2, 7):
        threads(count)
        wy.manual_seed(1)
        results.append((*heavy_step(*inputs), F.dropout(wy.randn(300, 300)), wy.rand(99_999)))
    assert_close(results[1:], [results[0]] * 2, 0)


def test_python_threads_can_share_the_pool():
    inputs = wy.randn(701, 700), wy.randn(300, 700) / 20
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: heavy_step(*inputs), range(8)))
    assert_close(results, [heavy_step(*inputs)] * 8, 0)


def test_threads_that_share_a_leaf_lose_none_of_its_gradient():
    weight, x = wy.zeros(400, 500, requires_grad=True), wy.ones(2, 500)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda step: (F.linear(x, weight) if step % 2 else weight * 2).sum().backward(), range(400)))
    assert weight.grad.unique().tolist() == [800]


def test_modes_belong_to_their_thread():
    with wy.no_grad(), wy.autocast("cpu"), ThreadPoolExecutor(1) as executor:
        assert executor.submit(lambda: (wy.is_grad_enabled(), wy.is_autocast_enabled())).result() == (True, False)


def test_an_error_on_a_worker_reaches_the_caller(threads):
    threads(3)
    with pytest.raises(IndexError, match="target 900"):
        F.cross_entropy(wy.zeros(500, 900), wy.full((500,), 900))
    assert wy.ones(10**6).sum() == 10**6


def test_the_pool_works_after_fork():
    printed = run_python("""
        import os
        wy.set_num_threads(2)
        x = wy.ones(400, 400)
        x @ x
        if os.fork() == 0:
            os._exit(7 if (x @ x).mean() == 400 and len(os.listdir("/proc/self/task")) == 2 else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert printed == "7"


def test_the_interpreter_can_exit_while_a_daemon_thread_is_in_a_kernel():
    program = """
        import threading, time
        def work(x=wy.ones(300, 300)):
            while True:
                x @ x
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert run_python(program) == "done"


def test_settings_choose_kernels_and_threads():
    lowest = next(name for name in wy.cpu.instruction_sets() if name != "emulated")
    program = "print(wy.cpu.get_instruction_set(), wy.get_num_threads())"
    assert run_python(program, WHERRY_ISA=lowest, WHERRY_THREADS="3") == f"{lowest} 3"
    with pytest.raises(AssertionError, match=r"WHERRY_ISA must be one of .*, got 'mmx'"):
        run_python(program, WHERRY_ISA="mmx")
    with pytest.raises(AssertionError, match="WHERRY_THREADS must be a whole number"):
        run_python(program, WHERRY_THREADS="0")


def test_threads_stay_within_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        program = (
            "import os; x = wy.ones(400, 400); x @ x; print(wy.get_num_threads(), len(os.listdir('/proc/self/task')))"
        )
        assert run_python(program, WHERRY_THREADS="") == "1 1"
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "800000 100000"}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 192),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/jobs/one", {"jobs/cpu.max": "450000 100000", "jobs/one/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/abc", {"cpu/cpu.cfs_quota_us": "600000", "cpu/cpu.cfs_period_us": "100000"}, 6),
        ("3:cpu,cpuacct:/\n2:memory:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 192),
    ],
)
def test_threads_stay_within_the_cgroup_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192))
    for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert available_cores(tmp_path) == cores


def test_memory_is_reused_across_changing_sizes_and_can_be_given_back():
    printed = run_python("""
        import random
        reserved = []
        for step in range(300):
            rows = random.Random(step).randint(400, 700)
            kept = [wy.full((rows, width), step) for width in (384, 1536) * 6]
            assert all(x[0, 0] == x[-1, -1] == step for x in kept)
            del kept
            reserved.append(wy.cpu.memory_reserved())
        wy.cpu.empty_cache()
        print(max(reserved) <= 128 << 20, wy.cpu.memory_reserved(), wy.cpu.memory_allocated())
    """)
    assert printed == "True 0 0"


def test_long_rows_need_no_score_matrix():
    printed = run_python("""
        def peak():
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
        x = wy.randn(8192, 1, 16, requires_grad=True)
        before = peak()
        wy.nn.functional.packed_attention(x, x, x, wy.tensor([0, 8192])).sum().backward()
        print((peak() - before) // 1024)
    """)
    assert int(printed) < 32  # megabytes; the scores would take 256
