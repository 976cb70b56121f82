"""Fetching a model's files from the Hugging Face hub, and saying why that failed."""

import os
from pathlib import Path

from wherry.errors import UserError

_LONGEST_WAIT = 86400  # seconds; behind a mirror people set years, which overflow the timer of the hub's HTTP client


def fetch(name: str, filename: str, revision: str | None) -> Path | None:
    """None if the model has no such file. A cached one is used without asking the hub, so it works offline too."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or it tells the hub what else is installed and running
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_WAIT)
    try:
        cached = hub.try_to_load_from_cache(name, filename, revision=revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hub.hf_hub_download(name, filename, revision=revision))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(error, errors.RevisionNotFoundError):
            raise UserError(f"the hub no longer has the cached version of {name}; run `hf download {name}`") from None
        if filename != "config.json" and (status == 404 or hub.is_offline_mode()):
            return None
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise UserError(
                f"{name} is neither a folder nor a model that the hub gives out; check the spelling, "
                "and for a private or gated model run `hf auth login`"
            ) from None
        reason = (
            "it is switched off by HF_HUB_OFFLINE" if hub.is_offline_mode() else str(cause).strip().partition("\n")[0]
        )
        raise UserError(
            f"{name} is no folder, its {filename} is not cached, and the hub cannot be reached: {reason}"
        ) from None
    except OSError:
        raise
    except Exception as error:  # its HTTP client's, when a download breaks off
        raise UserError(f"the download of {filename} of {name} failed ({error}); run the command again") from None
