"""Names of channels, and where the electrodes of the 10-10 system lie."""

import math
import re

import numpy as np
from numpy.typing import NDArray

MONTAGES = {
    "10-20": "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2",
    "double-banana": "Fp1-F7 F7-T7 T7-P7 P7-O1 Fp1-F3 F3-C3 C3-P3 P3-O1 Fz-Cz Cz-Pz "
    "Fp2-F4 F4-C4 C4-P4 P4-O2 Fp2-F8 F8-T8 T8-P8 P8-O2",
    "12-lead": "I II III aVR aVL aVF V1 V2 V3 V4 V5 V6",
}

_OLD_NAMES = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8", "A1": "M1", "A2": "M2"}
_OLD_NAMES |= {"DI": "I", "DII": "II", "DIII": "III"}
_ROWS = {"FP": -4, "AF": -3, "F": -2, "FC": -1, "FT": -1, "C": 0, "T": 0}
_ROWS |= {"CP": 1, "TP": 1, "P": 2, "PO": 3, "O": 4, "N": -5, "I": 5}
_HEAD_MM = 95.0
_TENTH = math.pi / 10
"""A tenth of the way from nasion to inion, which are on the equator."""


def ends(channel: str) -> tuple[str, str]:
    """The electrode and its reference, in one spelling: `EEG T3-Ref` gives (T7, REF)."""
    text = re.sub(r"^(EEG|MEG|ECG|EKG|EOG|EMG|LEAD)[\s_:]*(?=[\w(])", "", channel.strip().upper())
    first, second, *_ = [*re.split(r"[-:]", re.sub(r"[\s.()]", "", text)), ""]
    return _OLD_NAMES.get(first, first), _OLD_NAMES.get(second, second)


def position(channel: str) -> NDArray[np.float64] | None:
    """Right, front and up, in millimetres on a sphere. A bipolar channel lies between its ends."""
    first, second = map(_direction, ends(channel))
    if first is None:
        return None
    return _HEAD_MM * (first if second is None else (first + second) / 2)


def _direction(electrode: str) -> NDArray[np.float64] | None:
    found = re.fullmatch(r"([A-Z]+?)(Z|[1-9]|10)", electrode)
    if not found or found[1] not in _ROWS:
        return None
    row, number = _ROWS[found[1]], 0 if found[2] == "Z" else int(found[2])
    side, out = -1 if number % 2 else 1, (number + 1) // 2
    middle = np.array([0, -math.sin(row * _TENTH), math.cos(row * _TENTH)])
    if not number:
        return middle
    turn = math.pi / 2 + max(-4, min(4, row)) * _TENTH
    equator = np.array([side * math.sin(turn), math.cos(turn), 0])
    if out == 5 or abs(row) == 5:
        return equator
    ring = equator * math.cos(_TENTH) + np.array([0, 0, math.sin(_TENTH)])
    return ring if abs(row) == 4 else _along_row(middle, ring, out / 4)


def _along_row(
    middle: NDArray[np.float64], end: NDArray[np.float64], share: float
) -> NDArray[np.float64]:
    """A row's electrodes are evenly spaced on the circle through its middle and its two ends."""
    across = np.array([end[0], 0, 0])
    rise = middle - (end - across)
    height, half = np.linalg.norm(rise), abs(end[0])
    radius = (half**2 + height**2) / (2 * height)
    angle = share * math.atan2(half, radius - height)
    return middle + radius * (
        math.sin(angle) * across / half - (1 - math.cos(angle)) * rise / height
    )
