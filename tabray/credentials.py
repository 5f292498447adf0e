"""Telling the secrets in an address from the rest of it."""

import re
from urllib.parse import unquote

_HIDDEN = "***"
# One slash is what `pathlib` leaves of two.
_AFTER_SCHEME = r"(?<=\w\w:/)/?+(?!/)"
# A secret key may hold slashes, but digits and a slash after a host are its port.
_PASSWORD = r"[^\s/@:]*:(?!\d{1,5}/)\S*@"
_USER_INFO = re.compile(
    rf"(?<=s3://)[^\s/@:]*:\S*@|(?<=s3://)[^\s/@:]*:[^\s/]+\S*|{_AFTER_SCHEME}{_PASSWORD}"
    # A lone name is a token here. On Azure it is a container, and on GCS it is `anonymous`.
    r"|(?:(?<=s3://)|(?<=http://)|(?<=https://))[^\s/@]+@"
    r"|(?:(?<=gs://)|(?<=gcs://))(?!anonymous@)[^\s/@]+@",
    re.IGNORECASE,
)
_OPTION = re.compile(
    r"([?&;][\w.-]{0,40}(?:sig|signature|sas|secret|token|key|key_?id|password|pwd|credentials?)="
    r"|[?&]endpoint_override=(?=[^\s&]*@))[^\s&'\"]+",
    re.IGNORECASE,
)


def redacted(text: str) -> str:
    """`text` with stars for the secrets of any address in it."""
    if ":/" not in text:
        return text
    text = _USER_INFO.sub(_hide_user, text)
    return _OPTION.sub(rf"\1{_HIDDEN}", text)


def holds_credentials(address: str) -> bool:
    spellings = ("".join(own.split()) for own in (address, unquote(address)))
    return any(redacted(own) != own for own in spellings)


def _hide_user(match: re.Match[str]) -> str:
    return "/" * match[0].startswith("/") + _HIDDEN + "@" * match[0].endswith("@")
