"""Find the files of a published network: in a folder, in the Hugging Face hub's cache, or on the hub."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import tqdm, validate_repo_id

from distclass import messages
from distclass.errors import DistclassError, InputError


class Repository:
    """The folder or the hub name that `dinov2.model` gives."""

    def __init__(self, name: str) -> None:
        self._name, self.title = name, f"dinov2.model {name!r}"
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

    def find(self, *files: str) -> Path | None:
        """Give one of these files, if there is any. The hub is asked only what its cache cannot tell."""
        if self._folder is not None:
            return next((self._folder / file for file in files if (self._folder / file).is_file()), None)
        cached = {file: hub.try_to_load_from_cache(self._name, file) for file in files}
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        unknown = (file for file in files if cached[file] is None)  # the others are known to be absent
        return next(filter(None, map(self._download, unknown)), None)

    def _download(self, file: str) -> Path | None:
        try:
            size = None
            # This fails at once where the download would retry for minutes. Only the download caches an absence.
            with suppress(errors.RemoteEntryNotFoundError):
                url = hub.hf_hub_url(self._name, file)
                size = hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
            step = (
                None
                if file.endswith(".json") or not size
                else f"Downloading {self._name} ({size / 1e6:,.0f} MB)"
            )
            with messages.progress(step, size) as advance:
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
                "on another machine and set dinov2.model to a copy of that folder."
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
