// Computes the four weights of Keys' cubic with a = -0.75, as torch does. Returns the first tap's index.
__device__ inline int compute_cubic_taps(float position, int size, float* weight) {
    position = clamp(position, -2, size + 1);
    float base_index = floorf(position), t = position - base_index, s = 1 - t;
    weight[0] = -0.75f * t * s * s;
    weight[1] = (1.25f * t - 2.25f) * t * t + 1;
    weight[2] = (1.25f * s - 2.25f) * s * s + 1;
    weight[3] = -0.75f * s * t * t;
    return (int)base_index - 1;
}

// The channels of `output` are those of the prediction, and then those of each warped frame.
ELEMENT_FUNCTION(
    render_candidates, TensorView first, TensorView second, TensorView flows, TensorView weights, TensorView base,
    int channel_count
) {
    int candidate = c / channel_count, channel = c % channel_count;
    float y_scale = (float)first.height / flows.height, x_scale = (float)first.width / flows.width;
    BilinearTaps coarse = get_resize_taps(flows, first, y, x);
    float sum = coarse.sample(base, b, channel);
#pragma unroll
    for (int direction = 0; direction < 2; direction++) {
        float x_weights[4], y_weights[4], warped = 0;
        int left = compute_cubic_taps(x + coarse.sample(flows, b, 2 * direction) * x_scale, first.width, x_weights);
        int top = compute_cubic_taps(y + coarse.sample(flows, b, 2 * direction + 1) * y_scale, first.height, y_weights);
#pragma unroll
        for (int tap = 0; tap < 16; tap++) {
            float value = (direction ? second : first).load_clamped(b, channel, top + tap / 4, left + tap % 4);
            warped += y_weights[tap / 4] * x_weights[tap % 4] * value;
        }
        if (candidate == direction + 1) return warped;
        sum += warped * coarse.sample(weights, b, direction);
    }
    return sum;
}
