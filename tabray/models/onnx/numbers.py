"""The encoders of numbers in a graph. The usual ones are fused, and any other is traced."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tabray.features import numbers as encoders
from tabray.features.numbers import N_HARMONICS, NUMBER_ENCODERS, Line, NumberEncoder
from tabray.models.onnx.fields import Numbers, padded
from tabray.models.onnx.graph import Value, joined, traced, tracing

_LINES = {encoders.bin_position: encoders.bin_line, encoders.cdf: encoders.cdf_line}


def encoded_numbers(
    by_position: Mapping[int, NumberEncoder], numbers: Numbers
) -> Iterator[tuple[Value, list[tuple[int, int]]]]:
    """Groups of float32 inputs [n, d], with each one's number and its index among that number's."""
    groups = defaultdict(list)
    for at, encoder in by_position.items():
        function = NUMBER_ENCODERS[encoder.settings.encoder]
        is_fused = function in _LINES or (function is encoders.periodic and encoder.period)
        groups[function, encoder.layer, None if is_fused else at].append(at)
    for (function, _, alone), positions in groups.items():
        group, values = [by_position[at] for at in positions], numbers.values.astype("f8")
        if alone is not None:
            what = f'the encoder {group[0].settings.encoder} of "{numbers.names[alone]}"'
            with tracing(what, "Train with another."):
                inputs = traced(function, group[0], values[:, alone]).flatten()
        elif function in _LINES:
            lines = list(map(_LINES[function], group))
            inputs = _interpolated(values[:, np.array(positions)[:, None]], lines)
        else:
            inputs = _harmonics(values[:, positions], group)
        owners = [(at, index) for at in positions for index in range(by_position[at].width)]
        yield inputs.astype("f4"), owners


def _interpolated(values: Value, lines: Sequence[Line]) -> Value:
    """[n, k, 1] to [n, k], by adding up how much of each line's segments a value has passed."""
    starts = padded([knots[:-1] for knots, _ in lines], 0)
    lengths = padded([np.diff(knots) for knots, _ in lines], 1)
    rises = padded([np.diff(levels) for _, levels in lines], 0)
    passed = ((values - starts) / lengths).clip(0, 1) * rises
    firsts = np.array([levels[0] for _, levels in lines], float)
    return passed.sum(axis=2) + firsts if firsts.any() else passed.sum(axis=2)


def _harmonics(values: Value, group: Sequence[NumberEncoder]) -> Value:
    turns = (values * (2 * np.pi / np.array([encoder.period for encoder in group]))).astype("f4")
    angles = turns[:, :, None] * np.arange(1, N_HARMONICS + 1, dtype=np.float32)
    return joined([angles.sin(), angles.cos()], axis=2).flatten()
