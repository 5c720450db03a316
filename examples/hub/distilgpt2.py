"""Generate text with DistilGPT2 under `jit`, and compare it with the undecorated model's.

It needs `pip install torch transformers`, and downloads 350 MB from the Hugging Face hub. To use a
model of your own, give its name or its folder: `python examples/hub/distilgpt2.py path/to/model`.
"""

import sys
import time

from transformers import AutoModelForCausalLM, AutoTokenizer

import guardcache

name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
prompt = tokenizer("A compiler is a program that", return_tensors="pt")


def generate(label):
    started = time.perf_counter()
    tokens = model.generate(**prompt, max_new_tokens=30, pad_token_id=tokenizer.eos_token_id)
    print(f"{label}: {time.perf_counter() - started:.2f} s")
    return tokenizer.decode(tokens[0])


expected = generate("plain")
model.forward = guardcache.jit(model.forward)  # `generate` calls this once for each token
texts = {generate("jit, with its translations"), generate("jit, warm")}
if texts != {expected}:
    sys.exit(f"the texts differ: {texts} against {expected!r}")

print(f"\nBoth give: {expected!r}\n")
stats = guardcache.stats(model.forward)
print(f"{stats.calls} calls, {stats.hits} hits, {stats.graphs} graphs")
for each in guardcache.explain(model.forward).breaks:
    print(f"break: {each}")
