"""What every download from the Hugging Face Hub needs first."""

lazy from huggingface_hub import constants

_LONGEST_WAIT = 86_400  # seconds


def limit_hub_timeout() -> None:
    """Behind a mirror, HF_HUB_ETAG_TIMEOUT is often set to decades, which overflows `select`."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
