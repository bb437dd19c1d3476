"""List and download a source's objects on S3."""

import glob
from itertools import takewhile
from pathlib import Path

from replay_pipeline.errors import InputError, StoreError, UsageError
from replay_pipeline.project import s3
from replay_pipeline.project.listing import matching_urls
from replay_pipeline.project.loading import Config
from replay_pipeline.store.bucket import Bucket, Listed, Withheld


def listed_objects(config: Config, name: str) -> dict[str, Listed]:
    """The objects by URL. Raises StoreError if the bucket cannot be listed, so that it is not taken for empty."""
    pattern = config.sources[name].path or ""
    bucket, key = _open(pattern)
    parts = key.split("/")
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
    if glob.has_magic(key):
        objects = bucket.objects("/".join(fixed), deep=len(fixed) < len(parts) - 1 or parts[-1] == "**")
    else:
        objects = list(filter(None, [bucket.describe(key)]))
    found = {f"{s3.SCHEME}{bucket.name}/{each.key}": each for each in objects}
    # obstore lists the marker of a folder, `drops/old/`, as an empty object `drops/old`.
    return {
        url: found[url]
        for url in matching_urls(config, name, found)
        if found[url].size or bucket.describe(found[url].key)
    }


def named_object(url: str) -> Listed:
    bucket, key = _open(url)
    if not key or not (found := bucket.describe(key)):
        raise UsageError(f"There is no object {url}.", "Give its whole URL, as s3://BUCKET/KEY.")
    return found


def download(url: str, target: Path) -> tuple[str, str | None]:
    """The SHA-256 and the ETag of the bytes that were written."""
    bucket, key = _open(url)
    try:
        with target.open("wb") as file:
            found = bucket.download(key, file)
    except Withheld as error:
        raise InputError(url, "", f"it cannot be read: {error.reason}.", error.remedy) from None
    except OSError as error:
        raise StoreError(
            f"{url} could not be downloaded: {error.strerror or error}.",
            "Free some space in the temporary folder, or name another in TMPDIR.",
        ) from None
    if found is None:
        raise InputError(url, "", "there is no such object.", "Deliver it again, or correct its URL.")
    return found


def _open(url: str) -> tuple[Bucket, str]:
    bucket, key = s3.split(url)
    return Bucket(bucket, url), key
