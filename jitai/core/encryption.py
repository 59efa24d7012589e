"""Field encryption and keyed hashes for identifying data, and the random tokens in links."""

import base64
import hashlib
import hmac
import secrets

from cryptography.fernet import Fernet


class FieldCipher:
    """Encrypts, hashes and signs values with keys derived from one secret key.

    The strings passed to `_compute_hmac` are key-derivation inputs. Changing one invalidates every
    stored value that depends on it.
    """

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._fernet = Fernet(base64.urlsafe_b64encode(self._compute_hmac("encryption")))

    def __reduce__(self) -> tuple[type[FieldCipher], tuple[str]]:
        """Pickle by secret key for use in a subprocess, because Fernet can't be pickled."""
        return FieldCipher, (self._secret.decode(),)

    def encrypt_text(self, text: str) -> bytes:
        """Encrypt `text` as a Fernet token."""
        return self._fernet.encrypt(text.encode())

    def decrypt_text(self, ciphertext: bytes) -> str:
        """Decrypt a Fernet token. Raise InvalidToken if it is corrupt or has another key."""
        return self._fernet.decrypt(ciphertext).decode()

    def hash_phone_number(self, phone: str) -> str:
        """Return a keyed hash, because an unkeyed hash of a phone number can be brute-forced."""
        return self._compute_hmac(f"phone {phone}").hex()

    def sign_claim(self, claim: str) -> str:
        """Return a signature of `claim`, which makes a link unguessable without stored state."""
        return self._compute_hmac(f"signature {claim}").hex()[:24]

    def compute_key_fingerprint(self) -> str:
        """Return a value that identifies the secret key without revealing it."""
        return self._compute_hmac("key check").hex()

    def _compute_hmac(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")


def generate_secret_key() -> str:
    """Generate a random secret key of 256 bits."""
    return secrets.token_urlsafe(32)


def generate_token() -> str:
    """Generate an alphanumeric token, because a phone may omit a trailing - or _ from a link."""
    return base64.b32encode(secrets.token_bytes(20)).decode().lower()[:26]


def hash_token(token: str) -> str:
    """Return the SHA-256 hex digest under which `token` is stored."""
    return hashlib.sha256(token.encode()).hexdigest()
