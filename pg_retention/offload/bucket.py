"""A destination at an s3:// address. Credentials come from the environment, and stay in here."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from pyarrow import fs

from pg_retention.errors import Failure

# These allow no user, password or query, which is where an address could have credentials.
_ADDRESS = re.compile(r"s3://([a-z0-9][a-z0-9._-]*(?:/[^/?#@:]+)*)/?")
_ENDPOINT = re.compile(r"(https?)://([\w.-]+(?::\d+)?|\[[0-9a-fA-F:]+\](?::\d+)?)/?")
_CREDENTIALS = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
_ADVICE = "Put credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
# A store can be silent while it copies a file or joins its parts. pyarrow waits only 3 seconds.
_SILENT_SECONDS = 120


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


class Bucket:
    def __init__(self, given: str, endpoint: str | None, region: str | None) -> None:
        # Neither text is repeated in an error, since it may have a secret.
        if not (found := _ADDRESS.fullmatch(given)):
            raise Failure(
                "the destination is not of the form s3://BUCKET/PREFIX",
                hint=f"Leave out any user, password or query. {_ADVICE}",
            )
        self._root, self.address = found[1], f"s3://{found[1]}"
        self._place = {"region": region or _setting("AWS_REGION", "AWS_DEFAULT_REGION")}
        if endpoint := endpoint or _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
            if not (found := _ENDPOINT.fullmatch(endpoint)):
                raise Failure(
                    "the endpoint is not of the form https://HOST:PORT",
                    hint=f"Leave out any user, password or path. {_ADVICE}",
                )
            self._place |= {"scheme": found[1], "endpoint_override": found[2]}
        self._credentials = {option: _setting(name) for option, name in _CREDENTIALS.items()}
        access_key, secret_key, token = map(bool, self._credentials.values())
        if access_key != secret_key or token > access_key:
            raise Failure("the credentials for S3 are incomplete", hint=_ADVICE)

    def prepare(self) -> None:
        """Write an empty object, to learn that we can, and that a stranger cannot read it."""
        probe = f".probe-{uuid.uuid4().hex}"
        with self._errors():
            # Writing in the background would queue a file in memory when the network is slow.
            self._files = fs.S3FileSystem(
                **self._place,
                **self._credentials,
                background_writes=False,
                request_timeout=_SILENT_SECONDS,
            )
        with self.writing(probe):
            pass
        is_public = False
        with suppress(OSError):
            stranger = fs.S3FileSystem(**self._place, anonymous=True)
            is_public = stranger.get_file_info(self._path(probe)).is_file
        self.remove(probe)
        if is_public:
            raise Failure(
                f"anybody can read {self.address}",
                detail="An object there could be fetched with no credentials.",
                hint="Block public access to the bucket, or name another.",
            )

    def names_in(self, folder: str) -> list[str]:
        with self._errors():
            selector = fs.FileSelector(self._path(folder), allow_not_found=True)
            return sorted(found.base_name for found in self._files.get_file_info(selector))

    def has(self, name: str) -> bool:
        with self._errors():
            return bool(self._files.get_file_info(self._path(name)).is_file)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        with self._errors(), self._files.open_output_stream(self._path(name), None) as file:
            yield file

    @contextmanager
    def reading(self, name: str) -> Iterator[BinaryIO]:
        with self._errors(), self._files.open_input_file(self._path(name)) as file:
            yield file

    def publish(self, staged: str, name: str) -> None:
        """S3 has no rename. The caller removes `staged` once it has checked the copy."""
        with self._errors():
            self._files.copy_file(self._path(staged), self._path(name))

    def remove(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._files.delete_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # A server may quote the request that it refuses.
            said = str(error)
            for secret in filter(None, self._credentials.values()):
                said = said.replace(secret, "(withheld)")
            raise Failure(
                f"could not use {self.address}",
                detail=said,
                hint="Check the bucket, the endpoint, the region and the credentials.",
            ) from None
