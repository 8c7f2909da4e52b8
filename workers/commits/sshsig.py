"""SSH signatures, as `ssh-keygen -Y sign -n git` makes them (OpenSSH's PROTOCOL.sshsig)."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

Signer = Callable[[bytes], bytes]

_MAGIC = b"SSHSIG"
_VERSION = (1).to_bytes(4)
_SCOPE = (b"git", b"", b"sha512")  # the namespace, a reserved field and the message's hash
_CURVE_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}
_LINE = 70


def signer_for(file: Path) -> Signer | None:
    """None for a key that only ssh-keygen can use, or should refuse.

    As for ssh-keygen, `file` may be the public half, with the private one beside it.
    """
    private = file.with_name(file.name.removesuffix(".pub"))
    try:
        if not private.is_file() or private.stat().st_mode & 0o077:
            return None
        # The check takes a large part of a second, and OpenSSH makes none.
        key = serialization.load_ssh_private_key(
            private.read_bytes(), password=None, unsafe_skip_rsa_key_validation=True
        )
        kind, public = (
            key.public_key()
            .public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
            .split()
        )
        if private != file and file.read_bytes().split()[:2] != [kind, public]:
            return None
    except (OSError, TypeError, ValueError, UnsupportedAlgorithm):
        return None
    if not isinstance(
        key, ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
    ):
        return None

    def signature_of(data: bytes) -> bytes:
        if isinstance(key, rsa.RSAPrivateKey):
            return _strings(b"rsa-sha2-512", key.sign(data, padding.PKCS1v15(), hashes.SHA512()))
        if isinstance(key, ec.EllipticCurvePrivateKey):
            pair = utils.decode_dss_signature(key.sign(data, ec.ECDSA(_CURVE_HASHES[key.key_size])))
            return _strings(kind, _strings(*(it.to_bytes(it.bit_length() // 8 + 1) for it in pair)))
        return _strings(kind, key.sign(data))

    def sign(message: bytes) -> bytes:
        signature = signature_of(_MAGIC + _strings(*_SCOPE, hashlib.sha512(message).digest()))
        text = b64encode(_MAGIC + _VERSION + _strings(b64decode(public), *_SCOPE, signature))
        lines = (text[start : start + _LINE] for start in range(0, len(text), _LINE))
        return b"\n".join(
            [b"-----BEGIN SSH SIGNATURE-----", *lines, b"-----END SSH SIGNATURE-----"]
        )

    return sign


def _strings(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)
