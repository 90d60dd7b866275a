"""A wrong command, flag or value, as one line."""

from typing import Any

from archspec.spec.recipe import SECTIONS

# What other training scripts take as a flag.
_NEEDLESS = {"--resume": "The same command resumes by itself."}


def usage_text(error: Any) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # with no arguments, the help is the answer
        return message
    command = context.command_path if context else "archspec"
    if advice := _advice(getattr(error, "option_name", ""), context):
        return f"{command}: {error.message}. {advice}"
    return f"{command}: {' '.join(message.split()).rstrip('.')}. See `{command} --help`."


def _advice(flag: str, context: Any) -> str:
    """A flag that this command lacks is often a setting."""
    flags = {name for param in context.command.params for name in param.opts} if context else set()
    if "--set" not in flags or flag in flags or not flag.startswith("--"):
        return ""
    field, own = flag[2:].replace("-", "_"), context.command.name
    sections = [name for name, section in SECTIONS.items() if field in section.model_fields]
    if sections:
        return f"Write --set {own if own in sections else sections[0]}.{field}=VALUE."
    return _NEEDLESS.get(flag, "")
