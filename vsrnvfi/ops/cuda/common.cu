// Definitions that all kernels share. Each kernel implements the Python function of the same name, whose PyTorch code
// defines the arithmetic. The first argument is the output, with one thread per element unless a kernel says otherwise.

enum DType { FLOAT32, FLOAT16, UINT8, UINT16, INT64 };

#ifdef __CUDACC__  // CUDA's half-precision header is not part of the compiler's wheel.
__device__ inline float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ inline float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

__device__ inline int clamp_index(int index, int size) { return index < 0 ? 0 : index < size ? index : size - 1; }

// A tensor (B, C, H, W) with any strides. `_TENSOR_VIEW` in kernels.py has the same layout.
struct TensorView {
    void* data;
    int strides[4];  // 64-bit products take a GPU several times as long.
    int batch_size, channels, height, width;
    long long dtype;

    __device__ int get_offset(int b, int c, int y, int x) const {
        return b * strides[0] + c * strides[1] + y * strides[2] + x * strides[3];
    }

    __device__ bool contains(int y, int x) const { return x >= 0 && x < width && y >= 0 && y < height; }

    // Returns the index of sample `b` in the other half of a bidirectional batch.
    __device__ int swap_direction(int b) const { return b < batch_size / 2 ? b + batch_size / 2 : b - batch_size / 2; }

    __device__ float& operator()(int b, int c, int y, int x) const { return ((float*)data)[get_offset(b, c, y, x)]; }

    __device__ unsigned char& at_uint8(int b, int c, int y, int x) const {
        return ((unsigned char*)data)[get_offset(b, c, y, x)];
    }

    __device__ unsigned short& at_uint16(int b, int c, int y, int x) const {
        return ((unsigned short*)data)[get_offset(b, c, y, x)];
    }

    __device__ int at_int64(int x) const { return (int)((long long*)data)[x * strides[3]]; }

    // Reads fp32 or integer samples, with the border replicated. Kernels first set `dtype` to a constant.
    __device__ float load_clamped(int b, int c, int y, int x) const {
        y = clamp_index(y, height), x = clamp_index(x, width);
        return dtype == UINT8 ? at_uint8(b, c, y, x) : dtype == UINT16 ? at_uint16(b, c, y, x) : (*this)(b, c, y, x);
    }
};

// Declares this thread's four indices in `tensor`, or returns if the thread is past its end.
#define UNRAVEL_THREAD_INDEX(tensor, first, second, third, fourth)                    \
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;                          \
    unsigned flat_row = thread / tensor.width, flat_plane = flat_row / tensor.height; \
    int fourth = thread % tensor.width, third = flat_row % tensor.height;             \
    int second = flat_plane % tensor.channels, first = flat_plane / tensor.channels;  \
    if (first >= tensor.batch_size) return

// Defines the value of `output` at (b, c, y, x). kernels.py wraps it in a kernel, and generated kernels inline it.
#define ELEMENT_FUNCTION(name, ...) \
    __device__ inline float name##_element(int b, int c, int y, int x, TensorView output, __VA_ARGS__)

// The four pixels around a point. Distant and NaN points are moved to just outside the frame.
struct BilinearTaps {
    int left, top;
    float x_fraction, y_fraction;

    __device__ BilinearTaps(const TensorView& tensor, float y, float x) {
        x = clamp(x, -2, tensor.width), y = clamp(y, -2, tensor.height);
        left = (int)floorf(x), top = (int)floorf(y);
        x_fraction = x - left, y_fraction = y - top;
    }

    __device__ int get_row(int tap) const { return top + tap / 2; }

    __device__ int get_column(int tap) const { return left + tap % 2; }

    __device__ float get_weight(int tap) const {
        return (tap % 2 ? x_fraction : 1 - x_fraction) * (tap / 2 ? y_fraction : 1 - y_fraction);
    }

    // Samples `tensor` with the border replicated, or with zero padding.
    __device__ float sample(const TensorView& tensor, int b, int c, bool pad_with_zeros = false) const {
        float sum = 0;
        for (int tap = 0; tap < 4; tap++)
            if (!pad_with_zeros || tensor.contains(get_row(tap), get_column(tap)))
                sum += get_weight(tap) * tensor.load_clamped(b, c, get_row(tap), get_column(tap));
        return sum;
    }
};

// Returns the taps at the target of the flow vector at (y, x).
__device__ inline BilinearTaps get_flow_taps(const TensorView& flow, int b, int y, int x) {
    return BilinearTaps(flow, y + flow(b, 1, y, x), x + flow(b, 0, y, x));
}

// Returns the taps in `source` for pixel (y, x) of `target`, which covers the same area at another size.
__device__ inline BilinearTaps get_resize_taps(const TensorView& source, const TensorView& target, int y, int x) {
    float y_scale = (float)source.height / target.height, x_scale = (float)source.width / target.width;
    return BilinearTaps(source, (y + 0.5f) * y_scale - 0.5f, (x + 0.5f) * x_scale - 0.5f);
}

// Eight half-precision channels, which one instruction loads or stores.
struct alignas(16) Half8 {
    unsigned short halves[8];

    __device__ float operator[](int k) const { return half_to_float(halves[k]); }
};

__device__ inline Half8& at_half8(const TensorView& tensor, int b, int c, int y, int x) {
    return *(Half8*)&tensor.at_uint16(b, c, y, x);
}
