// All of these take dense half-precision values with the channels last. `groups` is a view of every eighth channel,
// and one thread processes those eight.

// This works in place, and `groups` is flattened to one row. `residual` is empty if there is none.
extern "C" __global__ void add_bias_leaky_relu(
    TensorView groups, TensorView bias, TensorView residual, float negative_slope
) {
    unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= groups.width) return;
    Half8 values = ((Half8*)groups.data)[thread], biases = ((Half8*)bias.data)[thread % (bias.width / 8)];
    Half8 addends = {};
    if (residual.width) addends = ((Half8*)residual.data)[thread];
#pragma unroll
    for (int k = 0; k < 8; k++) {
        float value = values[k] + biases[k];
        values.halves[k] = float_to_half((value < 0 ? value * negative_slope : value) + addends[k]);
    }
    ((Half8*)groups.data)[thread] = values;
}

extern "C" __global__ void add_bias_upsample_add(
    TensorView groups, TensorView skip, TensorView coarse, TensorView bias
) {
    UNRAVEL_THREAD_INDEX(groups, b, y, x, group);
    BilinearTaps taps = get_resize_taps(coarse, skip, y, x);
    Half8 values = at_half8(skip, b, group * 8, y, x), biases = ((Half8*)bias.data)[group], samples[4];
#pragma unroll
    for (int tap = 0; tap < 4; tap++) {
        int row = clamp_index(taps.get_row(tap), coarse.height),
            column = clamp_index(taps.get_column(tap), coarse.width);
        samples[tap] = at_half8(coarse, b, group * 8, row, column);
    }
#pragma unroll
    for (int k = 0; k < 8; k++) {
        float sum = values[k] + biases[k];
#pragma unroll
        for (int tap = 0; tap < 4; tap++) sum += taps.get_weight(tap) * samples[tap][k];
        values.halves[k] = float_to_half(sum);
    }
    at_half8(groups, b, y, x, group) = values;
}

ELEMENT_FUNCTION(add_bias_to_planar, TensorView values, TensorView bias) {
    Half8 group = at_half8(values, b, c / 8 * 8, y, x);
    float value = 0;
#pragma unroll  // A variable index would copy the group to local memory.
    for (int k = 0; k < 8; k++) value = k == c % 8 ? group[k] : value;
    return value + half_to_float(bias.at_uint16(0, 0, 0, c));
}
