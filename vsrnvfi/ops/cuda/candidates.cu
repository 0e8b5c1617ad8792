// Each row of `offsets` is the neighbour's dy and dx, and a factor for its vector.
__device__ inline float load_candidate(
    const TensorView& flow, const TensorView& offsets, int k, int b, int c, int y, int x
) {
    return flow.load_clamped(b, c, y + (int)offsets(0, 0, k, 0), x + (int)offsets(0, 0, k, 1)) * offsets(0, 0, k, 2);
}

extern "C" __global__ void compute_candidate_costs(
    TensorView cost, TensorView distance, TensorView features, TensorView flow, TensorView offsets
) {
    UNRAVEL_THREAD_INDEX(cost, b, k, y, x);
    features.dtype = flow.dtype = FLOAT32;
    float dx = load_candidate(flow, offsets, k, b, 0, y, x), dy = load_candidate(flow, offsets, k, b, 1, y, x), sum = 0;
    BilinearTaps taps(flow, y + dy, x + dx);
    for (int c = 0; c < features.channels; c++) {
        float difference = features(b, c, y, x) - taps.sample(features, features.swap_direction(b), c);
        sum += difference * difference;
    }
    cost(b, k, y, x) = sum;
    distance(b, k, y, x) = log1pf(fabsf(dx - flow(b, 0, y, x)) + fabsf(dy - flow(b, 1, y, x)));
}

ELEMENT_FUNCTION(mix_candidates, TensorView weights, TensorView flow, TensorView offsets) {
    float sum = 0;
    for (int k = 0; k < weights.channels; k++)
        sum += weights(b, k, y, x) * load_candidate(flow, offsets, k, b, c, y, x);
    return sum;
}
