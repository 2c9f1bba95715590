"""Pairwise masks: each pair of sites adds and subtracts one keystream, so only the total shows."""

from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gnnmed.privacy.keystream import BLOCK, Keystream, Words

_LEAST_REACH = 16


def partners(site: str, sites: list[str], tolerate: int) -> list[str]:
    """The sites that `site` shares masks with: all the others, in a round of up to 33.

    Larger rounds sit on a circle, and each site pairs with the nearest r on either side. That
    graph stays connected when fewer than 2r sites are removed (Harary 1962), and 2r > `tolerate`,
    so colluders still learn only the total of the honest sites.
    """
    circle = sorted(sites)
    at, reach = circle.index(site), max(_LEAST_REACH, tolerate // 2 + 1)
    return sorted({circle[(at + step) % len(circle)] for step in range(-reach, reach + 1)} - {site})


class Masker:
    def __init__(self, key: X25519PrivateKey) -> None:
        self._key = key
        self._secrets: dict[str, bytes] = {}
        self.public_key = key.public_key().public_bytes_raw().hex()

    def apply(self, words: Words, *, peers: Mapping[str, str], binding: bytes) -> None:
        """Mask `words` in place. `binding` must differ for every payload."""
        streams = [(self._stream(key, binding), self.public_key < key) for key in peers.values()]
        scratch = np.empty(min(BLOCK, len(words)), "<u8")
        for start in range(0, len(words), BLOCK):
            block = words[start : start + BLOCK]
            for stream, adds in streams:
                (np.add if adds else np.subtract)(block, stream.fill(scratch[: len(block)]), block)

    def _stream(self, peer: str, binding: bytes) -> Keystream:
        if peer not in self._secrets:
            public = X25519PublicKey.from_public_bytes(bytes.fromhex(peer))
            self._secrets[peer] = self._key.exchange(public)
        pair = "".join(sorted([self.public_key, peer])).encode()
        derive = HKDF(SHA256(), 32, salt=binding, info=b"gnnmed mask" + pair).derive
        return Keystream(derive(self._secrets[peer]))
