"""A wrong command, flag or value, as one line."""

from typing import Any

from archspec.spec.diagnostics import OTHER_NAMES
from archspec.spec.recipe import SECTIONS

_OF_TRAINED_MODELS = ("sample", "score", "analyze", "export")  # these take no `train.` setting
_RESUMING = ("train", "sample", "score", "run")
_SYNONYMS = {"--gpus": "--devices", "--output": "--out"}


def usage_text(error: Any) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # with no arguments, the help is the answer
        return message
    command = context.command_path if context else "archspec"
    if advice := _advice(getattr(error, "option_name", ""), context):
        return f"{command}: {error.message}. {advice}"
    if message.startswith("No such command") and context and context.parent:  # `study FILE`
        return f"{command}: begin with one of {', '.join(context.command.commands)}."
    sentence = " ".join(message.split()).rstrip(".")
    return f"{command}: {sentence}{'.' * (sentence[-1:] != '?')} See `{command} --help`."


def _advice(flag: str, context: Any) -> str:
    """A flag that this command lacks is often a setting."""
    flags = {name for param in context.command.params for name in param.opts} if context else set()
    if "--set" not in flags or flag in flags or not flag.startswith("--"):
        return ""
    typed, own = flag[2:].replace("-", "_"), context.command.name
    field = OTHER_NAMES.get(typed, typed)
    if flag == "--resume" and own in _RESUMING:
        return "The same command resumes by itself."
    for own_flag in f"{flag}s", f"--{field}".replace("_", "-"), _SYNONYMS.get(flag):
        if own_flag in flags:
            return f"Write {own_flag}."
    if flag == "--config":
        return "Give the spec as the first argument."
    sections = [name for name in SECTIONS if name != "train" or own not in _OF_TRAINED_MODELS]
    for name in sorted(sections, key=lambda name: name != own):
        if field in SECTIONS[name].model_fields:
            return f"Write --set {name}.{field}=VALUE."
    return ""
