"""Find the files of a published network: in a folder, in the Hugging Face hub's cache, or on the hub."""

import json
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, tqdm, validate_repo_id

from distclass import messages
from distclass.errors import DistclassError, InputError
from distclass.store.location import Location
from distclass.store.publish import publish_file


class Repository:
    """The folder or the hub name that a key such as `dinov2.model` gives."""

    def __init__(self, key: str, name: str) -> None:
        self._key, self._name, self.title = key, name, f"{key} {name!r}"
        path = Path(os.path.expanduser(name))
        self._folder = path if os.path.isdir(path) else None
        if os.path.isfile(path):
            raise InputError(
                f"{self.title} is a file. Give the folder that holds config.json and the weights."
            )
        if self._folder is None:
            try:
                validate_repo_id(name)
            except errors.HFValidationError:
                raise InputError(
                    f"{self.title} is neither a folder nor a hub name of the form owner/network. Check the path."
                ) from None

    def find(self, *files: str, only: str = "") -> Path | None:
        """Give one of these files, if there is any. The hub is asked only what its cache cannot tell.

        With `only`, the first file may be cut down to the tensors whose names start with that.
        """
        if self._folder is not None:
            return next((self._folder / file for file in files if (self._folder / file).is_file()), None)
        cached = {file: hub.try_to_load_from_cache(self._name, file) for file in files}
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        unknown = (file for file in files if cached[file] is None)  # the others are known to be absent
        if only and cached[files[0]] is None:
            with suppress(Exception):  # the whole file will do, and its download says what is wrong
                return self._excerpt(files[0], only)
        return next(filter(None, map(self._download, unknown)), None)

    def _excerpt(self, file: str, prefix: str) -> Path:
        """Download one range of a safetensors file into the hub's cache of assets, as a file of that format."""
        commit = Path(str(hub.try_to_load_from_cache(self._name, "config.json"))).parent.name
        if (
            kept := hub.cached_assets_path("distclass", self._name, commit) / f"{prefix}.safetensors"
        ).exists():
            return kept
        url = hub.hf_hub_url(self._name, file, revision=commit)
        size = hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0
        tensors = hub.parse_safetensors_file_metadata(self._name, file, revision=commit).tensors
        ends = [end for key, each in tensors.items() if key.startswith(prefix) for end in each.data_offsets]
        start, stop = min(ends), max(ends)
        listed = {
            key: {
                "dtype": each.dtype,
                "shape": each.shape,
                "data_offsets": [end - start for end in each.data_offsets],
            }
            for key, each in tensors.items()
            if start <= each.data_offsets[0] < stop
        }
        header = json.dumps(listed).encode()
        content = bytearray(len(header).to_bytes(8, "little") + header)
        skipped = size - max(each.data_offsets[1] for each in tensors.values())  # the file's own header
        headers = build_hf_headers() | {"range": f"bytes={skipped + start}-{skipped + stop - 1}"}
        with (
            hub.get_session().stream(
                "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
            ) as answer,
            self._progress(stop - start) as advance,
        ):
            if answer.status_code != 206 or int(answer.headers["content-length"]) != stop - start:
                raise OSError("The range was not honoured.")
            for chunk in answer.iter_bytes():
                content += chunk
                advance(len(chunk))
        publish_file(Location.of(kept), bytes(content))
        return kept

    def _progress(self, size: int | None) -> AbstractContextManager[messages.Advance]:
        return messages.progress(f"Downloading {self._name} ({size / 1e6:,.0f} MB)" if size else None, size)

    def _download(self, file: str) -> Path | None:
        try:
            size = None
            # This fails at once where the download would retry for minutes. Only the download caches an absence.
            with suppress(errors.RemoteEntryNotFoundError):
                url = hub.hf_hub_url(self._name, file)
                size = hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
            with self._progress(None if file.endswith(".json") else size) as advance:
                return Path(hub.hf_hub_download(self._name, file, tqdm_class=_reporting_to(advance)))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise InputError(
                f"{self.title} is gated. Accept its terms on its page at the hub, and set HF_TOKEN to your token."
            ) from None
        except errors.RepositoryNotFoundError:
            raise InputError(
                f"{self.title} is neither a folder nor a network that the hub knows. "
                "Check the spelling. For a private network, set HF_TOKEN to your token."
            ) from None
        except Exception as error:  # the hub's releases differ in their HTTP library, and so in its errors
            reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
            raise DistclassError(
                f"{self.title} is no folder, and its {file} cannot be fetched from the hub: {reason}. "
                f"Check the name and the connection, or run `hf download {self._name} --local-dir FOLDER` "
                f"on another machine and set {self._key} to a copy of that folder."
            ) from error


def _reporting_to(advance: messages.Advance) -> type[tqdm]:
    """Make a bar that draws nothing. A download may open one for the bytes received and one for those written."""
    shown = 0

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})
            self.done = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            nonlocal shown
            self.done += int(n or 0)
            advance(max(0, self.done - shown))
            shown = max(shown, self.done)

    return Bar
