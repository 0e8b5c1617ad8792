// In all of these one thread processes one source pixel, of which `pixels` is any single channel. Totals start at zero.

__device__ inline void scatter_value(const TensorView& total, const BilinearTaps& taps, int b, int c, float value) {
    for (int tap = 0; tap < 4; tap++)
        if (total.contains(taps.get_row(tap), taps.get_column(tap)))
            atomicAdd(&total(b, c, taps.get_row(tap), taps.get_column(tap)), value * taps.get_weight(tap));
}

extern "C" __global__ void splat_sum_forward(TensorView pixels, TensorView total, TensorView values, TensorView flow) {
    UNRAVEL_THREAD_INDEX(pixels, b, channel, y, x);
    BilinearTaps taps = get_flow_taps(flow, b, y, x);
    for (int c = 0; c < values.channels; c++) scatter_value(total, taps, b, c, values(b, c, y, x));
}

// `pixels` holds the importance logits, and `total` has two more channels: the weights, and the coverage.
extern "C" __global__ void splat_softmax(
    TensorView pixels, TensorView total, TensorView values, TensorView flow, float limit
) {
    UNRAVEL_THREAD_INDEX(pixels, b, channel, y, x);
    BilinearTaps taps = get_flow_taps(flow, b, y, x);
    float weight = expf(clamp(pixels(b, channel, y, x), -limit, limit));
    for (int c = 0; c < values.channels; c++) scatter_value(total, taps, b, c, values(b, c, y, x) * weight);
    scatter_value(total, taps, b, values.channels, weight);
    scatter_value(total, taps, b, values.channels + 1, 1);
}

// The adjoint of a scatter is a gather, so the gradients need no atomics.
extern "C" __global__ void splat_sum_backward(
    TensorView pixels, TensorView values_grad, TensorView flow_grad, TensorView total_grad, TensorView values,
    TensorView flow
) {
    UNRAVEL_THREAD_INDEX(pixels, b, channel, y, x);
    BilinearTaps taps = get_flow_taps(flow, b, y, x);
    float x_grad = 0, y_grad = 0;
    for (int c = 0; c < values.channels; c++) {
        float samples[4];
        for (int tap = 0; tap < 4; tap++) {
            int row = taps.get_row(tap), column = taps.get_column(tap);
            samples[tap] = flow.contains(row, column) ? total_grad(b, c, row, column) : 0.0f;
        }
        float upper = samples[0] + (samples[1] - samples[0]) * taps.x_fraction;
        float lower = samples[2] + (samples[3] - samples[2]) * taps.x_fraction;
        values_grad(b, c, y, x) = upper + (lower - upper) * taps.y_fraction;
        x_grad += values(b, c, y, x) *
                  ((samples[1] - samples[0]) * (1 - taps.y_fraction) + (samples[3] - samples[2]) * taps.y_fraction);
        y_grad += values(b, c, y, x) * (lower - upper);
    }
    flow_grad(b, 0, y, x) = x_grad;
    flow_grad(b, 1, y, x) = y_grad;
}
