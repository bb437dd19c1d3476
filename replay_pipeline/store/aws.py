"""An obstore client from the AWS_* environment variables. obstore reads the keys itself, so none is held here."""

import os
import re
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replay_pipeline.errors import StoreError, missing_extra

if TYPE_CHECKING:
    from obstore.store import S3Store

RETRIES = 7
RETRY_SECONDS = 12
FIRST_PAUSE = 0.1
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_ROLES = ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
_IN_HEADERS = (*_KEYS, "AWS_SESSION_TOKEN", "AWS_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
SET_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and for temporary keys AWS_SESSION_TOKEN."


def endpoint() -> str | None:
    """The server, where it is not AWS. It is fit to be shown."""
    for name in _ENDPOINTS:
        if (url := os.environ.get(name)) is not None:
            found = re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(?::(\d+))?(/[\w./-]*)?", url, re.ASCII)
            if not found or int(found[2] or 0) > 65535:
                raise StoreError(
                    f"{name} is not the plain URL of a server.", "Write it as https://HOST:PORT, without credentials."
                )
            return url
    return None


def client(bucket: str, patience: int) -> "S3Store":
    """`patience` is how many seconds the server may stay silent."""
    settings = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
    return _client(bucket, patience, (os.getpid(), hash(settings)))


@lru_cache(maxsize=32)
def _client(bucket: str, patience: int, _circumstances: object) -> "S3Store":
    try:
        from obstore.store import S3Store
    except ModuleNotFoundError:
        raise missing_extra("The S3 client", "s3") from None
    _check_credentials()
    server = endpoint()
    options: Any = {
        "allow_http": bool(server and server.startswith("http://")),
        "connect_timeout": timedelta(seconds=3),
        "read_timeout": timedelta(seconds=patience),
        "timeout": timedelta(days=1),
    }
    if bundle := os.environ.get("AWS_CA_BUNDLE"):
        try:
            options["root_certificate"] = Path(bundle).read_bytes()
        except OSError as error:
            raise StoreError(f"AWS_CA_BUNDLE cannot be read: {error.strerror}.", "Correct it, or unset it.") from None
    config: Any = {"conditional_put": "etag"} | ({"endpoint": server} if server else {})
    return S3Store(
        bucket,
        config=config,
        client_options=options,
        retry_config={
            "max_retries": RETRIES,
            "retry_timeout": timedelta(seconds=RETRY_SECONDS),
            "backoff": {"init_backoff": timedelta(seconds=FIRST_PAUSE), "max_backoff": timedelta(seconds=3), "base": 3},
        },
    )


def _check_credentials() -> None:
    """obstore reads neither AWS_PROFILE nor AWS_EC2_METADATA_DISABLED, and would go on to use the machine's role."""
    given = os.environ.get
    for name in _IN_HEADERS:
        if not re.fullmatch(r"[ -~]*", given(name, "")):
            raise StoreError(f"{name} holds a line break or another stray character.", "Set it again, without that.")
    if all(map(given, _KEYS)) or given("AWS_SKIP_SIGNATURE", "").lower() == "true":
        return
    if any(name in os.environ for name in _KEYS):
        raise StoreError("The keys for S3 are incomplete.", SET_KEYS)
    if given("AWS_PROFILE"):
        raise StoreError(
            "AWS_PROFILE is set, but profiles are not read.",
            'Put its keys into the environment: eval "$(aws configure export-credentials --format env)"',
        )
    if given("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(map(given, _ROLES)):
        raise StoreError("There are no credentials for S3.", SET_KEYS)
