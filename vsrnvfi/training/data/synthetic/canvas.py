"""The layer on which the loader draws graphics, and the ground-truth flows of that layer.

A point is a complex number x + iy in pixels, with integer coordinates at pixel centres. The five frames are the four
inputs and then the target.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vsrnvfi.training.data.flows import GroundTruthFlows

FRAME_COUNT = 5
BACKGROUND_ID = 0
"""The object ID of pixels that have the flow of the scene behind the layer."""
UNSUPERVISED_ID = 1
"""The object ID of flat backgrounds and bars, which have no observable flow."""
_MIN_PIXEL_COVERAGE = 0.3
_MIN_CELL_COVERAGE = 0.1

Colour = tuple[int, int, int]
"""Y, U and V as 8-bit code values."""
Points = NDArray[np.complex128]
Times = NDArray[np.float64]
"""The times (5,) of the frames, in intervals. The two middle inputs are at 0 and 1."""
Coverage = NDArray[np.float32]


class Graphics(NamedTuple):
    """The graphics of one sample. Collation adds a leading dimension to each tensor."""

    layer: Tensor
    """Y, U, V and alpha, premultiplied, as uint8 of shape (5, P, P, 4)."""
    flows: GroundTruthFlows[Tensor]
    """Each is float16 of shape (2, 4, h, w), with the channels of `GraphicsFlow`: x, y, mask and background mask."""


class Canvas:
    """Five premultiplied frames of `size` x `size` pixels, with the ID of the moving object at each pixel."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.layer = np.zeros((FRAME_COUNT, size, size, 4), np.uint8)
        self._packed_pixels = self.layer.view(np.uint32)[..., 0]
        self._object_ids = np.full((FRAME_COUNT, size, size), BACKGROUND_ID, np.uint8)
        self._positions = [np.zeros(FRAME_COUNT, np.complex128)] * 2
        self._rotations = [np.ones(FRAME_COUNT, np.complex128)] * 2

    def add_object(self, positions: Points, rotations: Points | None = None) -> int:
        """Register a rigid object with its origin and its unit rotation in each frame, and return its ID."""
        self._positions.append(positions)
        self._rotations.append(self._rotations[0] if rotations is None else rotations)
        return len(self._positions) - 1

    def fill_rectangle(self, rows: slice, columns: slice, colour: Colour) -> None:
        """Fill the same opaque rectangle in every frame, and exclude it from flow supervision."""
        self._packed_pixels[:, rows, columns] = _pack_colour(colour)
        self._object_ids[:, rows, columns] = UNSUPERVISED_ID

    def paint_pixels(
        self, x: NDArray[np.intp], y: NDArray[np.intp], coverage: Coverage, colour: Colour, object_id: int | None = None
    ) -> None:
        """Composite `colour` with the alpha `coverage` (5, m, n) at the pixels `x`, `y`, which broadcast to it.

        Pixels outside the canvas are skipped. With no `object_id`, the pixels keep their flow.
        """
        size = self.size
        is_visible = (coverage > 1 / 510) & ((x >= 0) & (x < size)) & ((y >= 0) & (y < size))
        indices = ((np.arange(FRAME_COUNT)[:, None, None] * size + y) * size + x)[is_visible]
        alpha, pixels = coverage[is_visible], self._packed_pixels.reshape(-1)
        if object_id is not None:
            self._object_ids.reshape(-1)[indices[alpha >= _MIN_PIXEL_COVERAGE]] = object_id
        is_opaque = alpha > 1 - 1 / 510
        pixels[indices[is_opaque]] = _pack_colour(colour)
        indices, alpha = indices[~is_opaque], alpha[~is_opaque]
        blended = pixels[indices].view(np.uint8).reshape(-1, 4)
        for channel, value in zip(blended.T, (*colour, 255), strict=True):
            channel[:] = channel * (1 - alpha) + (value * alpha + 0.5)
        pixels[indices] = blended.view(np.uint32)[:, 0]

    def export_graphics(self, downscale_factor: int) -> Graphics:
        """Return the layer, and its flows on the grids of a model that runs at `downscale_factor`."""
        source_ids = [self._pool_object_ids(frame, 2 * downscale_factor) for frame in (1, 2)]
        target_ids = self._pool_object_ids(4, downscale_factor)

        def stack_flows(*frame_pairs: tuple[int, int]) -> Tensor:
            flows = [
                self._compute_flow(target_ids if start == 4 else source_ids[start - 1], start, end)
                for start, end in frame_pairs
            ]
            return torch.from_numpy(np.stack(flows)).half()

        flows = GroundTruthFlows(stack_flows((1, 2), (2, 1)), stack_flows((1, 0), (2, 3)), stack_flows((4, 1), (4, 2)))
        return Graphics(torch.from_numpy(self.layer), flows)

    def _pool_object_ids(self, frame: int, cell_size: int) -> NDArray[np.uint8]:
        """Return the topmost object in each cell that moving objects cover noticeably, and else the surface's ID."""
        ids = self._object_ids[frame]
        top_ids = _pool_cells(np.maximum, ids, cell_size)
        pixel_counts = _pool_cells(np.add, (ids > UNSUPERVISED_ID).astype(np.uint16), cell_size)
        surface_ids = _pool_cells(np.maximum, (ids == UNSUPERVISED_ID).view(np.uint8), cell_size)
        return np.where(pixel_counts >= _MIN_CELL_COVERAGE * cell_size**2, top_ids, surface_ids)

    def _compute_flow(self, cell_ids: NDArray[np.uint8], start: int, end: int) -> NDArray[np.float32]:
        """Return the flow from frame `start` to frame `end`, in cells, and the two masks: (4, h, w)."""
        cell_size = self.size // len(cell_ids)
        positions, rotations = np.array(self._positions), np.array(self._rotations)
        rotation = rotations[:, end] / rotations[:, start]
        translation = positions[:, end] - rotation * positions[:, start]
        rows, columns = np.nonzero(is_moving := cell_ids > UNSUPERVISED_ID)
        ids, centres = cell_ids[rows, columns], (columns + 1j * rows) * cell_size + (cell_size - 1) * (0.5 + 0.5j)
        vectors = ((rotation[ids] - 1) * centres + translation[ids]) / cell_size
        flow = np.zeros((4, *cell_ids.shape), np.float32)
        flow[0, rows, columns], flow[1, rows, columns] = vectors.real, vectors.imag
        flow[2], flow[3] = is_moving, cell_ids == BACKGROUND_ID
        return flow


def _pack_colour(colour: Colour) -> np.uint32:
    return np.array([*colour, 255], np.uint8).view(np.uint32)[0]


def _pool_cells[T: np.generic](operation: np.ufunc, image: NDArray[T], cell_size: int) -> NDArray[T]:
    """Reduce each square cell of `image`. Two passes over whole rows are much faster than a reduction of both axes."""
    for _ in range(2):
        image = np.ascontiguousarray(operation.reduce(image.reshape(-1, cell_size, image.shape[1]), 1, image.dtype).T)
    return image
