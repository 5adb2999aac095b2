"""Put a prompt into a model's chat template, and find the tokens that end its answer."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import Any

from jinja2 import Environment, nodes

from ..errors import InputError, first_line
from .inputs import valid_text

Conversation = Sequence[Mapping[str, Any]]

# Some templates write today's date, which would make tomorrow's results differ.
_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_ANSWER = "Answer"
_GENERATION_TAG = re.compile(r"{%[-+]?\s*(end)?generation\s*[-+]?%}")  # transformers' own, which jinja lacks
_RESERVED = {"messages", "add_generation_prompt", "raise_exception", "strftime_now", "loop", "namespace", "range"}


def is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and all(isinstance(turn, Mapping) for turn in prompt)


def rendered(
    tokenizer: Any,
    prompt: Any,
    *,
    open_answer: bool = True,
    system_prompt: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> str:
    """Write a user's turn, or a whole conversation, as the model saw them in training.

    The `system_prompt` opens any conversation that does not open with its own.
    """
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    require_text(turns)
    if system_prompt and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": system_prompt})
    try:
        template = _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), tokenizer.get_chat_template())
        return tokenizer.apply_chat_template(
            turns, chat_template=template, tokenize=False, add_generation_prompt=open_answer, **options or {}
        )
    except Exception as error:  # a template can raise anything
        raise InputError(f"The model's chat template cannot write this prompt ({first_line(error)}).") from error


def require_text(turns: Conversation) -> None:
    """A text-only template drops an image without a word."""
    for turn in turns:
        if "role" not in turn or not turn.keys() & {"content", "tool_calls"}:
            raise InputError('Each turn of a conversation needs a "role", and a "content" or "tool_calls".')
        for part in content if isinstance(content := turn.get("content"), list) else []:
            if isinstance(part, Mapping) and (kind := part.get("type", "text")) != "text":
                raise InputError(
                    f'A turn holds a part of the type "{kind}", and a tokenizer reads only text. '
                    "Remove it or, in guarded_generate, give the model's processor in place of its tokenizer."
                )


def require_honoured(tokenizer: Any, system_prompt: Any, options: Any) -> None:
    """Refuse a system prompt or an option that the template would pass over in silence."""
    if not isinstance(system_prompt, str | None):
        raise InputError(f"system_prompt must be a string, not {type(system_prompt).__name__}.")
    if not isinstance(options, Mapping):
        raise InputError(f'template_options must be a dict, such as {{"enable_thinking": False}}, not {options!r}.')
    if not (system_prompt or options):
        return
    valid_text(system_prompt or "", "system_prompt")
    rendered(tokenizer, "Question")  # a broken template is named as such
    known = _template_options(tokenizer)
    for name, value in options.items():
        if name not in known:
            close = get_close_matches(str(name), known, n=1)
            fix = f'Did you mean "{close[0]}"?' if close else "Leave it out."
            raise InputError(f'The model\'s chat template has no option "{name}". {fix}')
        if isinstance(value, str) and value.lower() in ("true", "false"):  # a template takes either string as true
            raise InputError(f'The template option {name} is the string "{value}". Give {value.title()}, unquoted.')
    text = rendered(tokenizer, "Question", options=options)
    if system_prompt and rendered(tokenizer, "Question", system_prompt=_ANSWER, options=options) == text:
        raise InputError("The model's chat template drops a system prompt. Put it at the start of each prompt instead.")


def _template_options(tokenizer: Any) -> list[str]:
    """List the variables that a template reads. Its own are among them, since many give their options defaults."""
    template = _GENERATION_TAG.sub("", tokenizer.get_chat_template())
    tree = Environment(extensions=["jinja2.ext.loopcontrols"]).parse(template)
    read = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"}
    return sorted(read - _RESERVED - set(tokenizer.SPECIAL_TOKENS_ATTRIBUTES))


def end_of_turn(tokenizer: Any, options: Mapping[str, Any] | None = None) -> int | None:
    """Return the added token that the template puts after an answer. Fine-tunes often leave it out of their config."""
    turns = [{"role": "user", "content": "Question"}, {"role": "assistant", "content": _ANSWER}]
    after = rendered(tokenizer, turns, open_answer=False, options=options).rpartition(_ANSWER)[2].strip()
    first = tokenizer.encode(after, add_special_tokens=False)[:1]
    return first[0] if first and first[0] in tokenizer.added_tokens_decoder else None
