"""Stretches audio by a varying factor at a constant pitch, by waveform-similarity overlap-add (WSOLA).

FFmpeg's atempo takes new factors only between frames and accumulates their error. Here each window is read at the time
that the map gives, so the audio cannot drift from the video.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""Shape (samples, channels)."""

_HOP_SECONDS = 0.02
"""Half a window. The search covers half of this to each side, which is one period of 50 Hz in all."""
_ENERGY_FLOOR = 1e-9


class TimeStretcher:
    def __init__(self, get_input_position: Callable[[int], int], sample_rate: int, channel_count: int) -> None:
        """`get_input_position` maps an output sample to an input sample, and must not decrease."""
        self._get_input_position = get_input_position
        self._hop = hop = 2 ** round(math.log2(sample_rate * _HOP_SECONDS))
        self._fade_in = (np.sin(np.pi / 2 * np.arange(hop) / hop) ** 2).astype(np.float32)[:, None]
        self._buffer: Samples = np.zeros((0, channel_count), np.float32)
        self._buffer_start = self.output_count = 0
        self._centre = get_input_position(0)
        """The input position of the last window's centre, which is output sample `output_count`."""
        self._target = get_input_position(hop)

    def add_samples(self, samples: Samples) -> Iterator[Samples]:
        """Append input, and yield the output that it completes."""
        self._buffer, hop = np.concatenate([self._buffer, samples]), self._hop
        while max(self._target, self._centre) + 2 * hop <= self._buffer_start + len(self._buffer):
            continuation = self._read_samples(self._centre, 2 * hop)
            search_start = self._target - hop - hop // 2
            candidates = self._read_samples(search_start, 3 * hop)
            offset = _find_best_offset(continuation, candidates)
            self._centre = search_start + offset + hop
            self.output_count += hop
            self._target = self._get_input_position(self.output_count + hop)
            yield continuation[:hop] + self._fade_in * (candidates[offset : offset + hop] - continuation[:hop])
        unused_count = max(0, min(self._centre, self._target - 2 * hop) - self._buffer_start)
        unused_count = min(unused_count, len(self._buffer))
        self._buffer, self._buffer_start = self._buffer[unused_count:], self._buffer_start + unused_count

    def flush(self, output_count: int) -> Iterator[Samples]:
        """Append silence until the output has at least `output_count` samples."""
        while self.output_count < output_count:
            yield from self.add_samples(np.zeros((self._hop, self._buffer.shape[1]), np.float32))

    def _read_samples(self, start: int, count: int) -> Samples:
        """Positions before the input's start are silent."""
        start -= self._buffer_start
        samples = self._buffer[max(0, start) : max(0, start + count)]
        return np.pad(samples, ((count - len(samples), 0), (0, 0))) if start < 0 else samples


def _find_best_offset(reference: Samples, candidates: Samples) -> int:
    """Return where `candidates` has the highest normalised cross-correlation with `reference`, or else the middle."""
    size, offset_count = 2 * len(reference), len(candidates) - len(reference) + 1
    spectra = [np.fft.rfft(samples.astype(np.float64), size, axis=0) for samples in (candidates, reference)]
    correlation = np.fft.irfft((spectra[0] * spectra[1].conj()).sum(1), size)[:offset_count]
    energy = np.cumulative_sum(np.square(candidates, dtype=np.float64).sum(1), include_initial=True)
    scores = correlation / np.sqrt(energy[len(reference) :] - energy[:offset_count] + _ENERGY_FLOOR)
    best, middle = int(scores.argmax()), offset_count // 2
    return middle if math.isclose(scores[best], scores[middle], rel_tol=1e-6, abs_tol=_ENERGY_FLOOR) else best
