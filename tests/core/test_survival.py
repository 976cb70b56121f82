"""Programs that could take the interpreter down, each in one of its own. Wild arguments are in tests/fuzz."""

import pytest

from tests.oracle import run_python


@pytest.mark.parametrize("link", ["wy.from_numpy(x.numpy())", "wy.from_dlpack(x)"])
def test_a_long_chain_of_borrowed_memory_is_freed(link):
    printed = run_python(f"""
        x = wy.ones(2)
        for _ in range(200_000):
            x = {link}
        print(x.tolist())
        del x
        print(wy.cpu.memory_allocated())
    """)
    assert printed == "[1.0, 1.0]\n0"


@pytest.mark.unsanitized
@pytest.mark.parametrize("growth", ["y * x", "(y, wy.ones(5000))", "(y, wy.ones(100))"])
def test_memory_can_run_out_and_be_given_back(growth):
    printed = run_python(f"""
        import psutil, resource
        x = y = wy.ones(1, requires_grad=True)
        limit = psutil.Process().memory_info().vms + (100 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            while True:
                y = {growth}
        except MemoryError:
            del y
        print(wy.cpu.memory_allocated(), (x + x).item())
    """)
    assert printed == "4 2.0"


def test_a_child_does_not_wait_for_a_thread_that_was_adding_to_a_gradient():
    printed = run_python("""
        import os, signal, threading
        x, started = wy.ones(300, 300, requires_grad=True), threading.Event()
        def work():
            while True:
                (x @ x).sum().backward()
                started.set()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
        for _ in range(10):
            if not os.fork():
                signal.alarm(120)
                (x @ x).sum().backward()
                os._exit(0)
            assert os.wait()[1] == 0
        print("done", flush=True)
        os._exit(0)
    """)
    assert printed == "done"


def test_a_compiled_recursion_stops_before_the_stack_ends():
    printed = run_python("""
        import threading
        weights = [wy.ones(1) for _ in range(300)]
        @wy.jit
        def count(n):
            return wy.cond(n == 0, lambda: wy.zeros(()), lambda: count(n - 1) + wy.cat(weights).sum())
        print(count(wy.tensor(2)).item())
        def deep():
            try:
                count(wy.tensor(1900))
            except RuntimeError as error:
                print(error)
        threading.stack_size(2 << 20)
        threading.Thread(target=deep).start()
    """)
    assert printed == "600.0\na compiled function needs more stack than this thread has left"
