"""Locations on S3, as the project file spells them. No message quotes one, since a wrong one may hold a secret."""

import re

SCHEME = "s3://"


def is_s3(location: str | None) -> bool:
    return location is not None and location.startswith(SCHEME)


def split(url: str) -> tuple[str, str]:
    """The bucket and the key, which is taken as it stands: nothing in it is percent-decoded. Raises ValueError.

    >>> split("s3://lake/shop/store/")
    ('lake', 'shop/store')
    """
    if not is_s3(url):
        raise ValueError("this kind of URL is not supported. Give a path, or s3://BUCKET/PREFIX.")
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    if re.search("[:@]", bucket) or re.search(r"(?i)[?&;](x-amz-|aws|access|secret|session|token|sig)[\w-]*=", url):
        raise ValueError(
            "an s3 URL cannot hold credentials or a host. Write s3://BUCKET/PREFIX, "
            "and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL in the environment."
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", bucket):
        raise ValueError("this s3 URL does not begin with a bucket's name. Write s3://BUCKET/PREFIX.")
    key = key.removesuffix("/")
    if key and ({"", ".", ".."} & set(key.split("/")) or re.search(r"[\x00-\x1f\x7f]", key)):
        raise ValueError("an s3 URL cannot hold //, a part that is . or .., or a control character. Remove it.")
    return bucket, key


def below_bucket(path: str) -> str:
    """A URL's key. Any other path stays as it is."""
    return path.removeprefix(SCHEME).partition("/")[2] if is_s3(path) else path


def valid_path(path: str) -> str:
    if "://" in path and (not split(path)[1] or path.endswith("/")):
        raise ValueError("this s3 URL names a folder. Add a file's name or a pattern, as in s3://BUCKET/drops/*.csv.")
    return path


def valid_store(location: str) -> str:
    if "://" in location and "?" in split(location)[1]:
        raise ValueError("an s3 URL takes no options. Remove the ?, and set AWS_* environment variables.")
    return location
