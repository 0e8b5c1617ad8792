extern "C" __global__ void compute_correlation(TensorView output, TensorView first, TensorView second, int radius) {
    UNRAVEL_THREAD_INDEX(output, b, offset, y, x);
    int row = y + offset / (2 * radius + 1) - radius, column = x + offset % (2 * radius + 1) - radius;
    float sum = 0;
    if (second.contains(row, column))
#pragma unroll 8
        for (int c = 0; c < first.channels; c++) sum += first(b, c, y, x) * second(b, c, row, column);
    output(b, offset, y, x) = sum;
}

extern "C" __global__ void compute_soft_argmax(
    TensorView output, TensorView scores, TensorView inverse_temperature, int radius, float distance_penalty
) {
    UNRAVEL_THREAD_INDEX(output, b, c, y, x);
    float max_logit = -1e30f, total = 0, moment = 0;
    for (int dy = -radius, offset = 0; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++, offset++) {
            float logit = scores(b, y, x, offset) * inverse_temperature(0, 0, 0, 0);
            logit -= distance_penalty * (dy * dy + dx * dx);
            float ratio = expf(-fabsf(max_logit - logit));
            float rescale = logit > max_logit ? ratio : 1, weight = logit > max_logit ? 1 : ratio;
            total = total * rescale + weight, moment = moment * rescale + weight * (c ? dy : dx);
            max_logit = fmaxf(max_logit, logit);
        }
    output(b, c, y, x) = moment / total;
}
