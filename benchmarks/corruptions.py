"""Times ImageNet-C on RGB + NIR against imagecorruptions-imaug, and kornia where it applies.

imagecorruptions accepts one three-channel 8-bit image, so it is called on RGB and on NIR repeated
three times. msjax corrupts a float32 batch of its default size. Times are means over severities.
The random samples differ, so the agreement check compares the mean absolute change of the image.
"""

import time
from collections.abc import Callable, Sequence

import imagecorruptions
import jax
import kornia
import numpy as np
import skimage
import torch

import msjax
from msjax.corruptions.registry import CORRUPTION_SETS, SEVERITIES

_BATCH_PIXELS = 2**18
_SIDES = (64, 256, 1024)
# The image size and severity at which the libraries' outputs are compared.
_CHECKED_SIDE, _CHECKED_SEVERITY = 256, 3
_MAX_ROUNDS, _TARGET_SECONDS = 7, 0.1

# Maps a severity to corrupted images.
type CorruptFunction = Callable[[int], np.ndarray | list[np.ndarray]]


def _apply_kornia_jpeg(images: torch.Tensor) -> torch.Tensor:
    rgb_and_nir = (images[:, :3], images[:, [3, 3, 3]])
    decoded = [
        kornia.enhance.jpeg_codec_differentiable(x, torch.tensor([15.0])) for x in rgb_and_nir
    ]
    return torch.cat(decoded, 1)[:, :4]


# The closest operations of kornia, with ImageNet-C's parameters at `_CHECKED_SEVERITY`.
_KORNIA_CORRUPTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gaussian_noise": kornia.augmentation.RandomGaussianNoise(std=0.18, p=1),
    "gaussian_blur": lambda x: kornia.filters.gaussian_blur2d(x, 25, (3, 3), "replicate"),
    "jpeg_compression": _apply_kornia_jpeg,
}


def _measure_mean_seconds(corrupt: CorruptFunction) -> float:
    time.sleep(0.03)  # Wait until the other library's threads stop busy-waiting.
    start = time.perf_counter()
    for severity in SEVERITIES:
        corrupt(severity)
    return (time.perf_counter() - start) / len(SEVERITIES)


def _create_uint8_batch(side: int) -> np.ndarray:
    """Returns copies [N, side, side, 4] of a photograph, with its flipped green channel as NIR."""
    rgb = skimage.img_as_ubyte(skimage.transform.resize(skimage.data.astronaut(), (side, side)))
    return np.stack([np.dstack([rgb, rgb[::-1, :, 1]])] * max(_BATCH_PIXELS // side**2, 1))


def _measure_image_milliseconds(
    functions: Sequence[CorruptFunction], batch_sizes: Sequence[int]
) -> np.ndarray:
    """Returns each function's median time for one image, over interleaved calls."""
    rounds: list[np.ndarray] = []
    while not rounds or (len(rounds) < _MAX_ROUNDS and np.sum(rounds) < _TARGET_SECONDS):
        seconds = [_measure_mean_seconds(function) for function in functions]
        rounds.append(np.divide(seconds, batch_sizes))
    return 1e3 * np.median(rounds, 0)


def _make_msjax_function(name: str, uint8_images: np.ndarray) -> CorruptFunction:
    images, key = jax.device_put(uint8_images / np.float32(255)), jax.random.key(0)
    return lambda severity: np.asarray(msjax.corrupt(key, images, name, severity=severity))


def _assert_similar_change(actual: np.ndarray, expected: np.ndarray, clean: np.ndarray) -> None:
    changes = (np.abs(corrupted - clean).mean() for corrupted in (actual, expected))
    np.testing.assert_allclose(*changes, rtol=0.25)


def _compare_with_imagecorruptions(name: str, side: int) -> np.ndarray:
    batch = _create_uint8_batch(side)
    rgb_and_nir = batch[0, ..., :3].copy(), batch[0][..., [3, 3, 3]].copy()
    run_msjax = _make_msjax_function(name, batch)

    def run_peer(severity: int) -> list[np.ndarray]:
        return [imagecorruptions.corrupt(image, severity, name) for image in rgb_and_nir]

    for function in (run_peer, run_msjax):  # Both compile on their first call.
        function(1)
    # On smaller images msjax shortens its blur kernels, and larger images are slow to check.
    if side == _CHECKED_SIDE:
        copies = np.stack([batch[0]] * 16)
        expected = [np.dstack(run_peer(_CHECKED_SEVERITY))[..., :4] / 255 for _ in copies]
        actual = _make_msjax_function(name, copies)(_CHECKED_SEVERITY)
        _assert_similar_change(actual, np.array(expected), copies / 255)
    return _measure_image_milliseconds((run_peer, run_msjax), batch_sizes=(1, len(batch)))


def _compare_with_kornia(name: str) -> np.ndarray:
    batch = _create_uint8_batch(_CHECKED_SIDE)
    images = torch.from_numpy(batch / np.float32(255)).movedim(-1, 1)
    run_msjax = _make_msjax_function(name, batch)

    @torch.inference_mode()
    def run_peer(_severity: int) -> np.ndarray:
        return _KORNIA_CORRUPTIONS[name](images).clamp(0, 1).movedim(1, -1).numpy()

    _assert_similar_change(run_msjax(_CHECKED_SEVERITY), run_peer(_CHECKED_SEVERITY), batch / 255)
    return _measure_image_milliseconds(
        (run_peer, lambda _: run_msjax(_CHECKED_SEVERITY)), batch_sizes=(len(batch), len(batch))
    )


def _print_row(name: str, time_pairs: Sequence[np.ndarray]) -> None:
    cells = (
        f"{peer_time:,.2f} / {msjax_time:,.2f} = {peer_time / msjax_time:.1f}"
        for peer_time, msjax_time in time_pairs
    )
    print("|", " | ".join([name, *cells]), "|", flush=True)


def print_tables() -> None:
    """Prints a Markdown table for each peer library (imagecorruptions and kornia)."""
    print("\n| imagecorruptions ms / msjax ms |", *(f"{side} px |" for side in _SIDES))
    print("|---|" + "--:|" * len(_SIDES))
    rows = []
    for name in CORRUPTION_SETS["imagenet_c"]:
        rows.append([_compare_with_imagecorruptions(name, side) for side in _SIDES])
        _print_row(name, rows[-1])
    _print_row("All together", np.sum(rows, 0))
    print(f"\n| kornia ms / msjax ms | {_CHECKED_SIDE} px |\n|---|--:|")
    for name in _KORNIA_CORRUPTIONS:
        _print_row(name, [_compare_with_kornia(name)])
