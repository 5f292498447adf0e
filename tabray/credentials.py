"""Telling the secrets in an address from the rest of it."""

import re
from urllib.parse import unquote

_HIDDEN = "***"
_AFTER_BUCKET_SCHEME = r"(?:(?<=s3://)|(?<=gs://)|(?<=gcs://))"
_USER_INFO = re.compile(
    # No bucket's name has a colon, and a secret key may hold slashes.
    rf"{_AFTER_BUCKET_SCHEME}[^\s/@:]*:(?:\S*@|[^\s/]\S*)"
    # Elsewhere, digits and a slash are a port. One slash is what `pathlib` leaves of two.
    r"|(?<=\w\w:/)/?+(?!/)[^\s/@:]*:(?!\d{1,5}/)\S*@"
    # A lone name is a token. Not so on Azure, where it is a container, nor GCS's `anonymous`.
    rf"|(?:{_AFTER_BUCKET_SCHEME}|(?<=http://)|(?<=https://)|(?<=hf://))"
    r"(?!anonymous@)[^\s/@]+@",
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
    spellings = ("".join(spelling.split()) for spelling in (address, unquote(address)))
    return any(redacted(spelling) != spelling for spelling in spellings)


def _hide_user(match: re.Match[str]) -> str:
    return "/" * match[0].startswith("/") + _HIDDEN + "@" * match[0].endswith("@")
