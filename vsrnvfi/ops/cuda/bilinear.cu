ELEMENT_FUNCTION(resize_bilinear, TensorView tensor) {
    return get_resize_taps(tensor, output, y, x).sample(tensor, b, c);
}
