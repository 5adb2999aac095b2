"""The one place where text becomes token ids, and how many of them a model can take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from .architecture import attention_window, context_length, read_config, unreadable
from .bans import Bans, read_bans
from .chat import Conversation, is_conversation, rendered, require_honoured
from .inputs import listed, token_ids, valid_text
from .source import ModelSource

Prompt = str | Sequence[int] | Conversation

OPENING_TOKENS = 256
_CHARACTERS_TRIED = 16  # for each token of the context


@dataclass(frozen=True)
class Vocabulary:
    # The plain tokenizer: TransformerLens's own copy prepends BOS even for Pythia.
    tokenizer: Any
    size: int  # rows of the embedding, which may outnumber the tokenizer's tokens
    context_length: int
    chat: bool = False  # a string prompt is a user's turn in the chat template
    window: int | None = None  # how far back some layers see, if that is less than the context
    system_prompt: str | None = None
    template_options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    bans: Bans = field(default_factory=Bans, hash=False)

    @property
    def bos_id(self) -> int | None:
        """The token that this tokenizer puts before every text, if it does."""
        first = self.tokenizer.encode("a")[0]
        return first if first == self.tokenizer.bos_token_id else None

    def encode(self, text: str) -> list[int]:
        """Tokenize without BOS. A text that spells out a special token gets that token."""
        return self.tokenizer.encode(valid_text(text, "A text"), add_special_tokens=False, verbose=False)

    @property
    def start_ids(self) -> list[int]:
        return [] if self.bos_id is None else [self.bos_id]

    def opening(self, document: str, tokens: int = OPENING_TOKENS) -> list[int]:
        """Return a document's first tokens, after BOS if the tokenizer has one."""
        # Cut first, so that a book costs no more than a page. Few texts average 32 characters a token.
        return (self.start_ids + self.encode(document[: 32 * tokens]))[: min(tokens, self.context_length)]

    def decode(self, ids: Iterable[int]) -> str:
        known = len(self.tokenizer)
        safe: list[int] = []
        for token in map(int, ids):
            safe += [token] if token < known else self.encode(f"⟨id {token}⟩")
        return self.tokenizer.decode(safe, clean_up_tokenization_spaces=False)

    def encode_after(self, ids: Sequence[int], text: str) -> list[int]:
        """Tokenize what follows `ids`. Alone, some tokenizers would put a space before it."""
        head = self.decode(ids)
        before, joined = self.encode(head), self.encode(head + text)
        return joined[len(before) :] if joined[: len(before)] == before else self.encode(text)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Return each token's text. A character that is split over several tokens goes to the last of them."""
        pieces, context, start = [], 0, 0
        for stop in range(1, len(ids) + 1):
            text = self.decode(ids[context:stop])  # some tokenizers drop the space that opens a text
            if text.endswith("\ufffd") and stop - start < 8 and stop < len(ids):
                pieces.append("")
            else:
                pieces.append(text[len(self.decode(ids[context:start])) :])
                context, start = start, stop
        return pieces

    def rendered(self, prompt: str | Conversation) -> str:
        """Return the text that a chat model reads: the prompt in its template, after any system prompt."""
        return rendered(self.tokenizer, prompt, system_prompt=self.system_prompt, options=self.template_options)

    def prompt_ids(self, prompts: Iterable[Prompt], new_tokens: int) -> list[list[int]]:
        """Tokenize the strings, keep ids as given, and check that `new_tokens` fit after each."""
        start = self.start_ids
        rows = []
        for number, prompt in enumerate(listed(prompts, "prompts"), start=1):
            if isinstance(prompt, str):
                valid_text(prompt, f"Prompt {number}")
            if is_conversation(prompt) and not self.chat:  # it would not stop at the end of its turn
                raise InputError(f"Prompt {number} is a conversation. Load the model with chat=True.")
            if is_conversation(prompt) or (self.chat and isinstance(prompt, str) and prompt):
                ids = self._encode_prompt(self.rendered(prompt), number)  # the template writes its own BOS
            else:
                ids = (
                    start + self._encode_prompt(prompt, number)
                    if isinstance(prompt, str)
                    else self.checked_ids(prompt, f"Prompt {number}")
                )
            if not ids:
                raise InputError(f"Prompt {number} is empty. Remove it, or give it at least one token.")
            if len(ids) + new_tokens > self.context_length:
                raise InputError(
                    f"Prompt {number} is too long: its {len(ids):,} tokens and {new_tokens:,} new ones "
                    f"exceed the model's context of {self.context_length:,}. "
                    "Shorten the prompts, or lower max_new_tokens."
                )
            rows.append(ids)
        return rows

    def _encode_prompt(self, text: str, number: int) -> list[int]:
        """Try the opening first: tokenizing a whole book, only to refuse it, takes gigabytes."""
        opening = text[: _CHARACTERS_TRIED * self.context_length]
        if opening != text and len(self.encode(opening)) > 2 * self.context_length:
            raise InputError(
                f"Prompt {number} is too long: its {len(text):,} characters exceed the model's context of "
                f"{self.context_length:,} tokens. Shorten the prompts."
            )
        return self.encode(text)

    def checked_ids(self, prompt: Any, name: str) -> list[int]:
        if (ids := token_ids(prompt)) is None:
            raise InputError(f"{name} is neither a string nor a list of token ids.")
        if not all(0 <= token < self.size for token in ids):
            raise InputError(f"{name} has a token id outside 0 to {self.size - 1:,}. Use this model's tokenizer.")
        return ids


def load_vocabulary(
    source: ModelSource,
    chat: bool = False,
    *,
    system_prompt: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> Vocabulary:
    from transformers import AutoTokenizer

    if (system_prompt or template_options) and not chat:
        raise InputError("system_prompt and template_options belong to the chat template. Set chat=True, or --chat.")
    config = read_config(source)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source.location, **source.options)
    except Exception as error:  # a broken file can surface as nearly any error
        raise unreadable(source, "tokenizer", error) from error
    # Without its files, transformers builds a tokenizer that turns every text into nothing.
    if not tokenizer.encode("a", add_special_tokens=False):
        raise InputError(
            f'"{source.name}" has no tokenizer files. Save the tokenizer beside the model, '
            "or connect to the network to finish the download."
        )
    if chat and not tokenizer.chat_template:
        raise InputError(f'"{source.name}" has no chat template. Leave out chat, or choose an instruction-tuned model.')
    options = {} if template_options is None else template_options
    require_honoured(tokenizer, system_prompt, options)
    length, window = context_length(config), attention_window(config)
    return Vocabulary(
        tokenizer, config.vocab_size, length, chat, window, system_prompt or None, dict(options), read_bans(source)
    )
