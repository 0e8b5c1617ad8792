ELEMENT_FUNCTION(
    add_grain, TensorView planes, TensorView first, TensorView second, TensorView tile, TensorView min_energy
) {
    float grain = tile(b, c, y & (tile.height - 1), x & (tile.width - 1)), energy = 0;
    if (grain != 0 && first.load_clamped(b, c, y, x) != second.load_clamped(b, c, y, x)) {
#pragma unroll
        for (int tap = 0; tap < 9; tap++) {
            int row = y + tap / 3 - 1, column = x + tap % 3 - 1;
            float difference = first.load_clamped(b, c, row, column) - second.load_clamped(b, c, row, column);
            energy += difference * difference / 9;
        }
    }
    return planes(b, c, y, x) + grain * sqrtf(fminf(energy / min_energy(b, c, 0, 0), 1));
}
