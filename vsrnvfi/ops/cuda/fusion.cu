// These equal the constants of the same names in fusion.py.
constexpr int CELL_SIZE = 4, INPUT_CHANNELS = 8, HIDDEN_CHANNELS = 16, CANDIDATE_COUNT = 4;

struct alignas(16) Float4 {
    float values[4];
};

// Returns the dot product of `vector` and a row of a dense matrix, which is read four values at a time.
template <int length>
__device__ inline float multiply_row(const TensorView& matrix, int row, const float (&vector)[length]) {
    float sum = 0;
#pragma unroll
    for (int start = 0; start < length; start += 4) {
        Float4 coefficients = ((const Float4*)matrix.data)[(row * length + start) / 4];
#pragma unroll
        for (int k = 0; k < 4; k++) sum += coefficients.values[k] * vector[start + k];
    }
    return sum;
}

// One thread writes all weights of a pixel, and `weights` is a view of the first channel.
extern "C" __global__ void compute_fusion_weights(
    TensorView weights, TensorView inputs, TensorView cell_logits, TensorView hidden_matrix, TensorView hidden_bias,
    TensorView output_matrix, TensorView output_bias, float min_moving_weight, float min_static_weight
) {
    UNRAVEL_THREAD_INDEX(weights, b, c, y, x);
    float features[INPUT_CHANNELS + CANDIDATE_COUNT], hidden[HIDDEN_CHANNELS], logits[CANDIDATE_COUNT];
    Half8 pixel_inputs = at_half8(inputs, b, c, y, x);
    int first_channel = (y % CELL_SIZE * CELL_SIZE + x % CELL_SIZE) * CANDIDATE_COUNT;
#pragma unroll
    for (int k = 0; k < INPUT_CHANNELS; k++) features[k] = pixel_inputs[k];
#pragma unroll
    for (int k = 0; k < CANDIDATE_COUNT; k++)
        features[INPUT_CHANNELS + k] =
            half_to_float(cell_logits.at_uint16(b, first_channel + k, y / CELL_SIZE, x / CELL_SIZE));
#pragma unroll
    for (int k = 0; k < HIDDEN_CHANNELS; k++)
        hidden[k] = fmaxf(multiply_row(hidden_matrix, k, features) + ((float*)hidden_bias.data)[k], 0);
    float min_weight = features[2] > 0 ? min_moving_weight : min_static_weight;
    float max_logit = -1e30f, softmax_sum = 0, weight_sum = 0;
#pragma unroll
    for (int k = 0; k < CANDIDATE_COUNT; k++) {
        logits[k] = features[INPUT_CHANNELS + k] + multiply_row(output_matrix, k, hidden) + output_bias(0, 0, 0, k);
        max_logit = fmaxf(max_logit, logits[k]);
    }
#pragma unroll
    for (int k = 0; k < CANDIDATE_COUNT; k++) softmax_sum += logits[k] = expf(logits[k] - max_logit);
#pragma unroll
    for (int k = 0; k < CANDIDATE_COUNT; k++) weight_sum += logits[k] = fmaxf(logits[k] - min_weight * softmax_sum, 0);
#pragma unroll
    for (int k = 0; k < CANDIDATE_COUNT - 1; k++) weights(b, k, y, x) = logits[k] / weight_sum;
}
