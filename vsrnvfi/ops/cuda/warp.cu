ELEMENT_FUNCTION(warp_backward, TensorView source, TensorView flow, int pad_with_zeros, int swap_source) {
    return get_flow_taps(flow, b, y, x).sample(source, swap_source ? source.swap_direction(b) : b, c, pad_with_zeros);
}
