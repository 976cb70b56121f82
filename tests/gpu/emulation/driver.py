"""The driver's functions that Wherry calls, for two devices whose memory is the host's. Work runs as it is queued."""

import ctypes
import itertools
import mmap
import time

from . import compiler

INVALID_VALUE, OUT_OF_MEMORY, LAUNCH_TIMEOUT, CAPTURE_UNSUPPORTED = 1, 2, 702, 900
TOTAL_MEMORY = 4 << 30
PLAIN_SHARED_BYTES = 48 << 10


def put(address, value, type=ctypes.c_int64):
    type.from_address(address).value = value


def low(word):
    """An argument that C passes as an int."""
    return ctypes.c_int32(word).value


class Handles(dict):
    numbers = itertools.count(0x1000)

    def create(self, address, value):
        put(address, handle := next(self.numbers))
        self[handle] = value


class Kernel:
    def __init__(self, path):
        compiler.scheduler()
        self.library, self.shared_limit = ctypes.CDLL(path), PLAIN_SHARED_BYTES
        self.library.measure(sizes := (ctypes.c_int * 64)())
        self.sizes = [size for size in sizes if size]


class Driver:
    def __init__(self):
        self.objects, self.memory, self.pinned = Handles(), {}, []
        self.captures = {}  # the work so far, by stream
        self.launches = self.waits = 0

    def queue(self, stream, work):
        return self.captures[stream].append(work) if stream in self.captures else work()

    def _nothing(self, handle):
        pass

    def _wait(self, stream):
        self.waits += 1
        return CAPTURE_UNSUPPORTED if stream in self.captures else 0

    cuInit = cuCtxSetCurrent = cuEventQuery = cuStreamQuery = _nothing
    cuStreamSynchronize = cuEventSynchronize = _wait

    def cuCtxSynchronize(self):
        return self._wait(next(iter(self.captures), None))

    def cuGetErrorString(self, status, text):
        put(text, b"emulated error", ctypes.c_char_p)

    def cuDriverGetVersion(self, version):
        put(version, 13000)

    def cuDeviceGetCount(self, count):
        put(count, 2)

    def cuDeviceGet(self, handle, index):
        put(handle, index)

    def cuDevicePrimaryCtxRetain(self, context, handle):
        put(context, handle + 1)

    def cuDeviceGetName(self, name, size, handle):
        ctypes.memmove(name, b"Emulated GPU", 12)

    def cuDeviceGetAttribute(self, value, attribute, handle):
        put(value, {75: 8, 76: 0, 16: 4}[attribute])

    def cuDeviceTotalMem_v2(self, size, handle):
        put(size, TOTAL_MEMORY)

    # Memory

    def _free_bytes(self):
        return TOTAL_MEMORY - sum(map(len, self.memory.values()))

    def cuMemGetInfo_v2(self, free, total):
        put(free, self._free_bytes())
        put(total, TOTAL_MEMORY)

    def cuMemAlloc_v2(self, address, size):
        if size > self._free_bytes():
            return OUT_OF_MEMORY
        block = mmap.mmap(-1, size)
        put(address, start := ctypes.addressof(ctypes.c_char.from_buffer(block)))
        ctypes.memset(start, 0xFF, min(size, 4 << 20))  # NaN
        self.memory[start] = block

    def cuMemFree_v2(self, address):
        del self.memory[address]

    def cuMemHostAlloc(self, address, size, flags):
        self.pinned.append(mmap.mmap(-1, size))
        put(address, ctypes.addressof(ctypes.c_char.from_buffer(self.pinned[-1])))

    def cuMemcpyAsync(self, target, source, size, stream):
        return self.queue(stream, lambda: ctypes.memmove(target, source, size) and 0)

    # Kernels

    def cuModuleLoadData(self, module, path):
        self.objects.create(module, Kernel(ctypes.string_at(path).decode()))

    def cuModuleGetFunction(self, function, module, name):
        put(function, module)

    def cuFuncSetAttribute(self, function, attribute, value):
        self.objects[function].shared_limit = value

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        kernel, sizes, shared = self.objects[function], list(map(low, (gx, gy, gz, bx, by, bz))), low(shared)
        if min(sizes) < 1 or sizes[1] > 65535 or sizes[3] * sizes[4] * sizes[5] > 1024 or shared > kernel.shared_limit:
            return INVALID_VALUE
        pointers = (ctypes.c_int64 * len(kernel.sizes)).from_address(parameters)
        for size, start, following in zip(kernel.sizes, pointers, pointers[1:], strict=False):
            assert following - start == -(-size // 8) * 8, "an argument does not have its parameter's size"
        copies = [
            ctypes.create_string_buffer(ctypes.string_at(*part)) for part in zip(pointers, kernel.sizes, strict=True)
        ]

        def run():
            arguments = (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies))
            finished = compiler.scheduler().run_grid(
                kernel.library.entry, arguments, (ctypes.c_uint * 6)(*sizes), shared
            )
            return 0 if finished & 1 else LAUNCH_TIMEOUT

        self.launches += 1
        return self.queue(stream, run)

    # Streams, events and graphs

    def cuStreamCreateWithPriority(self, stream, flags, priority):
        self.objects.create(stream, None)

    def cuEventCreate(self, event, flags):
        self.objects.create(event, None)

    def cuEventRecord(self, event, stream):
        self.objects[event] = time.perf_counter()

    def cuStreamWaitEvent(self, stream, event, flags):
        assert self.objects[event]

    def cuEventElapsedTime_v2(self, milliseconds, start, end):
        put(milliseconds, 1000 * (self.objects[end] - self.objects[start]), ctypes.c_float)

    def cuStreamBeginCapture_v2(self, stream, mode):
        self.captures[stream] = []

    def cuStreamEndCapture(self, stream, graph):
        self.objects.create(graph, self.captures.pop(stream))

    def cuGraphInstantiateWithFlags(self, runnable, graph, flags):
        self.objects.create(runnable, self.objects[graph])

    def cuGraphLaunch(self, runnable, stream):
        return max((work() or 0 for work in self.objects[runnable]), default=0)

    def _destroy(self, handle):
        del self.objects[handle]

    cuEventDestroy_v2 = cuGraphDestroy = cuGraphExecDestroy = _destroy
