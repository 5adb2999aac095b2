"""Where a model's reasoning stands in its raw text."""

import re

# What opens it, and what closes it: most models; Magistral; Gemma; gpt-oss.
MARKS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, MARKS))})")


def missing_mark(prompt: str, text: str) -> str | None:
    """Return the mark that would close the reasoning which this text ends in. A chat template may have opened it.

    >>> missing_mark("Why?", "[THINK] Hm"), missing_mark("Why?<think>", "So."), missing_mark("Is <think> ok?", "Yes.")
    ('[/THINK]', '</think>', None)
    """
    opened = next((start for start in MARKS if prompt.rstrip().endswith(start)), "")
    opening = _OPENING.match(opened + text)
    return MARKS[opening[1]] if opening and MARKS[opening[1]] not in text else None


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer, without the marks. A chat template may have written the opening one.

    >>> split_reasoning("<think>Hm.</think>Yes."), split_reasoning("Hm.</think>Yes."), split_reasoning("[THINK]Hm.")
    (('Hm.', 'Yes.'), ('Hm.', 'Yes.'), ('Hm.', ''))
    """
    if opening := _OPENING.match(text):
        reasoning, _, answer = text[opening.end() :].partition(MARKS[opening[1]])
        return reasoning, answer
    reasoning, closed, answer = text.partition(MARKS["<think>"])
    return (reasoning, answer) if closed and "<think>" not in reasoning else ("", text)
