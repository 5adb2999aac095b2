"""Send the printed llama.cpp arguments to a local llama-server, and compare its tokens with the decoder's.

It needs a model of the Llama family with a byte-level tokenizer, which it converts to float32 GGUF.
"""

import argparse
import json
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from transformers import AutoModelForCausalLM

import replication_lib as rl
from replication_lib.decoding.remedies import one_setting
from replication_lib.methods.remedies.engines import deployment

GREEDY = ("none", "repetition_penalty=1.3", "dry=0.05", "dry=0.8", "dry_breakers=0.8")
# At these strengths a sampler keeps one token, so its draws can be compared too.
NARROW = ("top_k=1", "min_p=1", "top_p=0.0001")
PROMPTS = ('Repeat this four times: "Note: the red lamp is on the old desk."', "Write a chant about the rain.")


def write_gguf(name: str, tokenizer: Any, path: Path) -> None:
    import gguf

    network, writer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), gguf.GGUFWriter(path, "llama")
    config = network.config
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    writer.add_token_types([3 if token in tokenizer.added_tokens_decoder else 1 for token in range(config.vocab_size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in network.state_dict().items():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, and transformers a head's two halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(str(names.get_name(key, try_suffixes=(".weight",))), weight.numpy())
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


def ask(port: int, route: str, body: Any = None) -> Any:
    request = Request(f"http://127.0.0.1:{port}/{route}", body and json.dumps(body).encode())
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    model = rl.load_model(options.model, chat=True, device="cpu")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(options.model, model.vocabulary.tokenizer, Path(folder, "model.gguf"))
        flags = f"--host 127.0.0.1 --port {port} -t 1 -c 1024 -np 1 -ctk f32 -ctv f32 -fa off --log-disable"
        with subprocess.Popen([options.llama_server, "--model", f"{folder}/model.gguf", *flags.split()]) as server:
            try:
                while server.poll() is None:
                    with suppress(OSError):
                        ask(port, "health")
                        break
                    time.sleep(1)
                compare(model, port, options.tokens)
            finally:
                server.terminate()


def compare(model: Any, port: int, tokens: int) -> None:
    plain = list(rl.generate(model, PROMPTS, max_new_tokens=tokens).generated_ids)
    for setting in (*GREEDY, *NARROW):
        body = json.loads(deployment(*one_setting(setting), tokens)["llama.cpp"])
        ours = rl.generate(model, PROMPTS, max_new_tokens=tokens, remedy=setting)
        for row, untouched in zip(ours.itertuples(), plain, strict=True):
            written = ask(port, "completion", body | {"prompt": row.prompt_ids, "return_tokens": True})["tokens"]
            theirs = [token for token in written if token not in model.end_ids]
            same = len(commonprefix([theirs, row.generated_ids]))  # noqa: RUF071
            verdict = "equal" if theirs == row.generated_ids else f"the first {same} equal"
            print(f"{setting}: {len(theirs)} tokens, {verdict}; differs from greedy: {theirs != untouched}", flush=True)


if __name__ == "__main__":
    main()
