"""The stored form of a processor's outputs: a byte a value, wherever that loses nothing.

Pixels are bytes until a processor scales them, so each channel has at most 256 values. Such an
array is kept as bytes with a table of those values. Whatever does not come back from that form
bit for bit is kept as it is, as release 0.1 kept everything.
"""

import base64
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

_LEVELS, _RUN, _PADDING = ":levels", ":run", ":padding"
"""Each follows a key: its table, how many values in a row share a channel, and where it is 0."""
ByChannel = float | Sequence[float]


def narrowed(
    outputs: Mapping[str, np.ndarray], scale: float, mean: ByChannel, std: ByChannel
) -> dict[str, np.ndarray]:
    """The processor makes a byte into (byte * `scale` - `mean`) / `std`."""
    stored: dict[str, np.ndarray] = {}
    for key, values in outputs.items():
        forms = (
            _pixel_forms(values, scale, mean, std) if values.dtype.kind == "f" else _whole(values)
        )
        form = next(forms, {"": values})
        stored |= {key + suffix: np.ascontiguousarray(array) for suffix, array in form.items()}
    return stored


def is_narrowed(key: str, stored: Mapping[str, np.ndarray]) -> bool:
    return key + _LEVELS in stored


def to_bytes(stored: Mapping[str, np.ndarray]) -> np.ndarray:
    """As a safetensors file."""
    from safetensors.numpy import save

    return np.frombuffer(save(dict(stored)), np.uint8)


def outputs_in(content: np.ndarray) -> dict[str, np.ndarray]:
    """The processor's outputs, from the bytes that any release stored."""
    from safetensors.numpy import load

    stored = load(content.tobytes())
    return {key: _widened(key, stored) for key in stored if ":" not in key}


def to_text(outputs: Mapping[str, np.ndarray]) -> str:
    """For the outputs of a plain picture, which shrink to a few kilobytes."""
    arrays = {key: np.ascontiguousarray(values) for key, values in outputs.items()}
    return base64.b64encode(zlib.compress(to_bytes(arrays).tobytes(), 9)).decode()


def outputs_in_text(text: str) -> dict[str, np.ndarray]:
    return outputs_in(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8))


def _widened(key: str, stored: Mapping[str, np.ndarray]) -> np.ndarray:
    if not is_narrowed(key, stored):
        return stored[key]
    levels, codes = stored[key + _LEVELS], stored[key]
    if key + _RUN not in stored:
        return codes.astype(levels.dtype)
    by_channel = codes.reshape(-1, len(levels), stored[key + _RUN].item())
    values = np.empty(by_channel.shape, levels.dtype)
    for channel, table in enumerate(levels):
        values[:, channel] = table[by_channel[:, channel]]
    if key + _PADDING in stored:
        values.reshape(-1)[np.unpackbits(stored[key + _PADDING], count=codes.size).view(bool)] = 0
    return values.reshape(codes.shape)


def _whole(values: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    """Masks, in which a processor may spend eight bytes on each pixel."""
    if values.size > 256 and values.itemsize > 1 and 0 <= values.min() <= values.max() <= 255:
        yield {"": values.astype(np.uint8), _LEVELS: np.zeros(1, values.dtype)}


def _pixel_forms(
    values: np.ndarray, scale: float, mean: ByChannel, std: ByChannel
) -> Iterator[dict[str, np.ndarray]]:
    """Tries each place where the channels could lie, and gives those that lose nothing."""
    if not values.size or not values.ndim or np.size(mean) not in (1, 3):
        return
    shape = values.shape
    runs = [math.prod(shape[axis + 1 :]) for axis, side in enumerate(shape) if side == 3][::-1]
    if shape[-1] % 3 == 0:  # Flattened patches, by channel or by pixel.
        runs += [shape[-1] // 3, 1]
    means, stds = (np.broadcast_to(np.asarray(v, np.float32), 3) for v in (mean, std))
    for run in dict.fromkeys(runs):
        planes = values.reshape(-1, 3, run)
        codes, levels = np.empty(planes.shape, np.uint8), np.zeros((3, 256), values.dtype)
        padding = planes == 0
        for channel in range(3):
            plane, is_pixel = planes[:, channel], ~padding[:, channel]
            with np.errstate(all="ignore"):
                codes[:, channel] = np.rint((plane * stds[channel] + means[channel]) / scale)
            levels[channel, codes[:, channel][is_pixel]] = plane[is_pixel]
        form = {"": codes.reshape(shape), _LEVELS: levels, _RUN: np.array([run])}
        if padding.any():
            form[_PADDING] = np.packbits(padding)
        if _widened("", form).tobytes() == values.tobytes():
            yield form
