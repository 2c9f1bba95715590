"""AES-256 in counter mode, as a source of random words."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Words = NDArray[np.uint64]

BLOCK = 1 << 15
"""Words made at a time: few enough to stay in the processor's cache."""
_ZEROS = memoryview(bytes(8 * BLOCK))


class Keystream:
    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    def fill(self, words: Words) -> Words:
        """Overwrite `words` with the next of the stream."""
        for start in range(0, len(words), BLOCK):
            block = words[start : start + BLOCK]
            self._cipher.update_into(_ZEROS[: block.nbytes], block.data.cast("B"))
        return words
