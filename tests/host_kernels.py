"""The CUDA kernels, built for the host and launched with the same bytes that CuPy would receive."""

import ctypes
import re
import subprocess
import sys
from functools import cache

from vsrnvfi.ops import kernels

PRELUDE = """
#define __device__
#define __global__
extern "C" float fabsf(float), floorf(float), rintf(float), sqrtf(float), expf(float), logf(float), log1pf(float),
    log2f(float), sinf(float), cosf(float), tanhf(float), fminf(float, float), fmaxf(float, float), powf(float, float),
    hypotf(float, float);
static struct Index { unsigned x; } blockIdx, blockDim = {1}, threadIdx;
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline void atomicAdd(float* total, float value) { *total += value; }
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(_Float16 value) { return __builtin_bit_cast(unsigned short, value); }
template <class... Arguments>
int launch(void (*kernel)(Arguments...), unsigned thread_count, char** values, int size) {
    if (size != (sizeof(Arguments) + ...)) return 0;
    for (blockIdx.x = 0; blockIdx.x < thread_count; blockIdx.x++) {
        char** value = values;
        struct Call { Call(void (*kernel)(Arguments...), Arguments... arguments) { kernel(arguments...); } };
        Call{kernel, *(Arguments*)*value++...};  // Braces evaluate the arguments in order.
    }
    return 1;
}
"""
LAUNCHER = 'extern "C" int launch_{0}(unsigned n, char** values, int size) {{ return launch({0}, n, values, size); }}\n'


def list_executed_names(name):
    """Return the name of a kernel, and those of the element functions that it inlines."""
    return [name, *re.findall(r"(\w+)_element\(", kernels.generated_sources.get(name, ""))]


def build_launcher(directory):
    """Return a replacement for the CuPy launcher, and the set that it adds each kernel's name to."""
    launched_names = set()

    @cache
    def build_library(name):
        path, source = directory / f"{name}.so", name and kernels.read_header() + kernels.generated_sources[name]
        launchers = map(LAUNCHER.format, [name] if name else kernels.list_kernel_names())
        command = ["c++", "-x", "c++", "-std=c++17", "-O0" if name else "-O1", "-shared", "-fPIC", "-o", path, "-"]
        if sys.platform == "linux":
            command += ["-nostdlib", "-lgcc"]  # This halves the build time, and the process has libm already.
        subprocess.run(
            command, input=(PRELUDE + (source or kernels.read_source()) + "".join(launchers)).encode(), check=True
        )
        return ctypes.CDLL(str(path))

    def launch(name, thread_count, device, arguments):
        launched_names.update(list_executed_names(name))
        packed = [kernels.pack_argument(argument).tobytes() for argument in arguments]
        assert sum(map(len, packed)) <= 4096, f"{name} exceeds CUDA's limit on the size of the arguments"
        launcher = getattr(build_library(name if name in kernels.generated_sources else None), f"launch_{name}")
        # A GPU starts whole blocks, so some threads have nothing to do.
        is_launched = launcher(thread_count + 255, (ctypes.c_char_p * len(packed))(*packed), sum(map(len, packed)))
        assert is_launched, f"{name} takes other arguments"

    return launch, launched_names
