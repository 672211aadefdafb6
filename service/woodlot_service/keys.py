"""API keys and their scopes. Only a key's digest is kept, so nothing can log or echo the key."""

import hashlib
import hmac
import re
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

KeyScope = Literal["all", "read", "predict"]

_ENTRY = re.compile(r"([!-9;-~]+)(?::(read|predict))?")


class ApiKey(NamedTuple):
    digest: bytes
    scope: KeyScope


def parse_keys(text: str) -> tuple[ApiKey, ...]:
    """Read `KEY,KEY:read,KEY:predict`. A refusal names an entry by its position alone."""
    keys: dict[bytes, ApiKey] = {}
    for position, entry in enumerate(text.strip().removesuffix(",").split(","), 1):
        if not (parts := _ENTRY.fullmatch(entry.strip())):
            raise ValueError(
                f"entry {position} must be KEY, KEY:read or KEY:predict, where KEY is printable "
                "ASCII without a space or a colon"
            )
        key = ApiKey(_digest(parts[1]), cast(KeyScope, parts[2] or "all"))
        if keys.setdefault(key.digest, key) != key:
            raise ValueError(f"entry {position} repeats an earlier key with another scope")
    return tuple(keys.values())


def find_key(presented: str, keys: Sequence[ApiKey]) -> ApiKey | None:
    """Digests are all one length and all are compared, so the time taken tells nothing."""
    digest = _digest(presented)
    matches = [key for key in keys if hmac.compare_digest(key.digest, digest)]
    return matches[0] if matches else None


def may_read(scope: KeyScope | None) -> bool:
    """Whether a caller may see more than it needs in order to predict."""
    return scope in ("all", "read")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


# MERGED from woodlot_service.http.cookie:
# The cookie that stands for an API key in a browser.
#
# It is an expiry time signed with the key's digest. So it does not hold the key, any process with
# the same keys can check it, and it ends when its key is withdrawn.


COOKIE = "woodlot"
LIFETIME_SECONDS = 30 * 24 * 3600

_VALUE = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")


def cookie_for(key: ApiKey, expires: int) -> str:
    signature = hmac.digest(key.digest, f"signed in until {expires}".encode(), "sha256")
    return f"{expires}.{signature.hex()}"


def key_of_cookie(cookie: str, keys: Sequence[ApiKey]) -> ApiKey | None:
    value = _VALUE.fullmatch(cookie)
    if value is None or (expires := int(value[1])) < time.time():
        return None
    signers = (key for key in keys if hmac.compare_digest(cookie_for(key, expires), value[0]))
    return next(signers, None)
