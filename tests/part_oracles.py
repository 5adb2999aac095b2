"""Slow, obvious ablation, patching and attention, with torch's own hooks on plain GPT-NeoX and Llama."""

import re
from contextlib import ExitStack, contextmanager

import torch
from oracles import plain


def modules(name, layer):
    """Return a layer's attention output projection, and its MLP's."""
    block = plain(name).base_model.layers[layer]
    if hasattr(block, "attention"):
        return block.attention.dense, block.mlp.dense_4h_to_h
    return block.self_attn.o_proj, block.mlp.down_proj


@torch.no_grad()
def through(name, module, ids):
    """Return a module's input and output, each [position, feature]."""
    seen = []
    with module.register_forward_hook(lambda _, inputs, output: seen.extend([inputs[0][0], output[0]])):
        plain(name).base_model(torch.tensor([ids]))
    return seen


def located(name, part):
    """Return the module that a head or a neuron feeds, and its features there."""
    layer, kind, number = re.fullmatch(r"L(\d+)(H|N|MLP)(\d*)", part).groups()
    attention, mlp = modules(name, int(layer))
    width = attention.in_features // plain(name).config.num_attention_heads if kind == "H" else 1
    return attention if kind == "H" else mlp, slice(int(number) * width, (int(number) + 1) * width) if number else None


@contextmanager
def ablated(name, parts, sequences, strength=1):
    """An MLP's output is replaced whole; the library goes through its neurons. Only heads count the first token."""

    def replacing(part):
        module, features = located(name, part)
        mean = torch.cat([through(name, module, ids)[features is None]["H" not in part :] for ids in sequences]).mean(0)

        def replace(_, inputs):
            changed = inputs[0].clone()
            changed[..., features] += strength * (mean[features] - changed[..., features])
            return changed

        if features is None:
            return lambda: module.register_forward_hook(lambda _, inputs, output: mean.expand_as(output))
        return lambda: module.register_forward_pre_hook(replace)

    with ExitStack() as hooks:
        for register in [replacing(part) for part in parts]:
            hooks.enter_context(register())
        yield


@contextmanager
def patched(name, outputs, donor, count):
    """Give the `count` positions before the last the outputs that they had in the donor."""

    def patching(output):
        layer, kind = re.fullmatch(r"L(\d+)(ATTN|MLP)", output).groups()
        module = modules(name, int(layer))[kind == "MLP"]
        donated = through(name, module, donor)[1][None, -count - 1 : -1]
        return module, lambda _, inputs, own: torch.cat([own[:, : -count - 1], donated, own[:, -1:]], dim=1)

    with ExitStack() as hooks:
        for module, hook in [patching(output) for output in outputs]:
            hooks.enter_context(module.register_forward_hook(hook))
        yield


@torch.no_grad()
def copy_score(name, text, read=slice(None)):
    """Return the last copy's mean log-odds and probability, and whether each of its tokens is the likeliest."""
    ids, start = text.context_ids, text.copy_starts[-1]
    chances = plain(name)(torch.tensor([ids])).logits[0, start - 1 : -1][read].double().softmax(-1)
    own = chances[range(len(chances)), ids[start:][read]]
    return own.logit().mean().item(), own.mean().item(), chances.argmax(-1).tolist() == ids[start:][read]


@torch.no_grad()
def attention(name, ids):
    """Return [layer, head, query, key]."""
    return torch.cat(plain(name).base_model(torch.tensor([ids]), output_attentions=True).attentions)


def target_of(ids, query, key, marks, prompt_length):
    after = [place + 1 for place in range(query) if ids[place] == ids[query]]
    if key in after:
        return "after_last" if key == after[-1] else "after_earlier"
    if key in (0, query - 1, query):
        return "first" if key == 0 else "current" if key == query else "previous"
    return "punctuation" if ids[key] in marks else "prompt" if key < prompt_length else "other"


@torch.no_grad()
def cut_to_keys(name, ids, sender, receiver, sequences):
    """Return the logits when one head's keys alone read the stream without another's write, less its mean."""
    (module, features), layer = located(name, sender), int(re.findall(r"\d+", receiver)[0])
    mean = torch.cat([through(name, module, human)[0] for human in sequences]).mean(0)
    write = (through(name, module, ids)[0] - mean)[:, features] @ module.weight[:, features].T
    block, (output, own) = plain(name).base_model.layers[layer], located(name, receiver)
    normed = block.input_layernorm(through(name, block.input_layernorm, ids)[0] - write)[None]
    clean = through(name, output, ids)[0]

    def only_keys(linear, _, joint):
        cut = torch.nn.functional.linear(normed, linear.weight, linear.bias)
        if not hasattr(block, "attention"):
            return cut
        is_key = torch.arange(joint.shape[-1]) // block.attention.head_size % 3 == 1
        return torch.where(is_key, cut, joint)

    def only_receiver(_, inputs):
        mixed = clean.clone()[None]
        mixed[..., own] = inputs[0][..., own]
        return mixed

    keys = block.attention.query_key_value if hasattr(block, "attention") else block.self_attn.k_proj
    with keys.register_forward_hook(only_keys), output.register_forward_pre_hook(only_receiver):
        return plain(name)(torch.tensor([ids])).logits[0]
