"""Small generated copies of the data sets."""

import av
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter


def make_texture(seed, height, width):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(height, width, 3)), (2, 2, 0))
    return np.clip(128 + noise * 50 / noise.std(), 0, 255).astype(np.uint8)


@pytest.fixture(scope="session")
def write_images():
    def write(directory, names, size=(32, 40)):
        """Write an image sequence that pans by one pixel per frame."""
        names = list(names)
        directory.mkdir(parents=True, exist_ok=True)
        scene = make_texture(len(directory.name), size[0], size[1] + len(names))
        for n, name in enumerate(names):
            Image.fromarray(scene[:, n : n + size[1]]).save(directory / name)

    return write


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """One file: 12 frames, then a cut to 10 frames that are each shown twice."""
    directory = tmp_path_factory.mktemp("videos")
    first, second = make_texture(0, 64, 140), make_texture(1, 64, 140)
    frames = [first[:, n : n + 96] for n in range(12)] + [second[:, n // 2 : n // 2 + 96] for n in range(20)]
    with av.open(str(directory / "Home: 100%.MKV"), "w", format="matroska") as container:
        stream = container.add_stream("ffv1", 24, width=96, height=64, pix_fmt="bgr0")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        container.mux(stream.encode())
    return directory
