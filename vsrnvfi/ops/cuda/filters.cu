// With a constant radius, the loops unroll and all loads are in flight at once.
template <int radius>
__device__ inline float compute_box_mean(const TensorView& tensor, int b, int c, int y, int x) {
    float sum = 0;
#pragma unroll
    for (int dy = -radius; dy <= radius; dy++)
#pragma unroll
        for (int dx = -radius; dx <= radius; dx++) sum += tensor.load_clamped(b, c, y + dy, x + dx);
    return sum * (1.0f / ((2 * radius + 1) * (2 * radius + 1)));
}

__device__ inline float compute_box_mean(const TensorView& tensor, int b, int c, int y, int x, int radius) {
    if (radius == 1) return compute_box_mean<1>(tensor, b, c, y, x);
    return radius == 2 ? compute_box_mean<2>(tensor, b, c, y, x) : compute_box_mean<3>(tensor, b, c, y, x);
}

ELEMENT_FUNCTION(apply_box_blur, TensorView tensor, int radius) {
    return compute_box_mean(tensor, b, c, y, x, radius);
}

ELEMENT_FUNCTION(apply_high_pass, TensorView tensor, int radius) {
    return tensor.load_clamped(b, c, y, x) - compute_box_mean(tensor, b, c, y, x, radius);
}

ELEMENT_FUNCTION(compute_lucas_kanade_step, TensorView dx, TensorView dy, TensorView dt) {
    float xx = 0, xy = 0, yy = 0, xt = 0, yt = 0;
#pragma unroll
    for (int tap = 0; tap < 25; tap++) {
        int row = y + tap / 5 - 2, column = x + tap % 5 - 2;
        float u = dx.load_clamped(b, 0, row, column), v = dy.load_clamped(b, 0, row, column),
              d = dt.load_clamped(b, 0, row, column);
        xx += u * u, xy += u * v, yy += v * v, xt += u * d, yt += v * d;
    }
    float damping = (xx + yy) * 0.05f + 25e-5f;
    xx += damping, yy += damping;
    return clamp((c ? xx * yt - xy * xt : yy * xt - xy * yt) / (xx * yy - xy * xy), -1, 1);
}
