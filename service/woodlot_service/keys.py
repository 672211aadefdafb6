"""API keys, their scopes, and the sign-in cookie that stands for a key in a browser.

Only a key's SHA-256 digest is kept, so the key itself can never be logged or echoed.

The cookie is an expiry time signed with that digest. It does not contain the key, any process with
the same keys can verify it, and it stops working when the key is removed.
"""

import hashlib
import hmac
import re
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

KeyScope = Literal["all", "read", "predict"]

COOKIE = "woodlot"
LIFETIME_SECONDS = 30 * 24 * 3600

_KEY_ENTRY = re.compile(r"([!-9;-~]+)(?::(read|predict))?")
_COOKIE_VALUE = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")


class ApiKey(NamedTuple):
    digest: bytes
    scope: KeyScope


def parse_keys(text: str) -> tuple[ApiKey, ...]:
    """Parse `KEY,KEY:read,KEY:predict`. Errors identify an entry by position, never by its text."""
    keys: dict[bytes, ApiKey] = {}
    for position, entry in enumerate(text.strip().removesuffix(",").split(","), 1):
        if not (parts := _KEY_ENTRY.fullmatch(entry.strip())):
            raise ValueError(
                f"entry {position} must be KEY, KEY:read or KEY:predict, where KEY is printable "
                "ASCII without a space or a colon"
            )
        key = ApiKey(_digest(parts[1]), cast(KeyScope, parts[2] or "all"))
        if keys.setdefault(key.digest, key) != key:
            raise ValueError(f"entry {position} repeats an earlier key with another scope")
    return tuple(keys.values())


def find_key(presented: str, keys: Sequence[ApiKey]) -> ApiKey | None:
    """The key that matches the presented text, if any. The comparison takes constant time."""
    digest = _digest(presented)
    matches = [key for key in keys if hmac.compare_digest(key.digest, digest)]
    return matches[0] if matches else None


def may_read(scope: KeyScope | None) -> bool:
    """Whether a caller may see stored data, beyond what it needs in order to predict."""
    return scope in ("all", "read")


def cookie_for(key: ApiKey, expires: int) -> str:
    """The value of a cookie that is valid until `expires`, in seconds since 1970."""
    signature = hmac.digest(key.digest, f"signed in until {expires}".encode(), "sha256")
    return f"{expires}.{signature.hex()}"


def key_of_cookie(cookie: str, keys: Sequence[ApiKey]) -> ApiKey | None:
    """The key that signed a cookie, or None if the cookie is invalid or has expired."""
    value = _COOKIE_VALUE.fullmatch(cookie)
    if value is None or (expires := int(value[1])) < time.time():
        return None
    signers = (key for key in keys if hmac.compare_digest(cookie_for(key, expires), value[0]))
    return next(signers, None)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
