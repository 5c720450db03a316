"""Run a NumPy transformer under `jit` and a small kernel language under `specialize`."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
from tiny_language import CC
from transformer import Config, Transformer

import guardcache

SHAPES = [(1, 8), (2, 8), (4, 16)]
CALLS_PER_SHAPE = 20
LINES_OF_SIR = 30


def predict(model: Transformer, tokens: np.ndarray) -> np.ndarray:
    return model(tokens)


fast_predict = guardcache.jit(predict)


def compare(model: Transformer, shape: tuple[int, int]) -> None:
    """Run both functions on new tokens each time, and stop at the first bit that differs."""
    rng = np.random.default_rng(0)
    for _ in range(CALLS_PER_SHAPE):
        tokens = rng.integers(model.config.vocabulary, size=shape)
        got, expected = fast_predict(model, tokens), predict(model, tokens)
        if got.shape != expected.shape or got.tobytes() != expected.tobytes():
            sys.exit(f"the outputs differ for tokens of shape {shape}")
    print(f"  tokens {shape}: {CALLS_PER_SHAPE} outputs equal the plain model's bit for bit")


def show_first_entry() -> None:
    entry = guardcache.explain(fast_predict).entries[0]
    signature, *body = str(entry.sir).splitlines()
    print(f"\nThe first entry has {len(entry.guards)} guards, and this SIR:")
    print(f"  {signature[:90]}...")
    for line in body[:LINES_OF_SIR]:
        print(f"  {line}")
    print(f"      ... {len(body) - LINES_OF_SIR} more lines; guardcache.explain() has them all")


def show_kernel_language() -> None:
    print("\nA kernel language that emits C (examples/tiny_language.py):")
    if shutil.which(CC[0]) is None:
        print(
            f"  Skipped, because there is no C compiler called {CC[0]!r}. Install one, or set CC."
        )
        return
    command = [sys.executable, str(Path(__file__).with_name("tiny_kernels.py"))]
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"TINY_CACHE": directory}
        first, second = (subprocess.check_output(command, env=environment, text=True) for _ in "12")
    print(textwrap.indent(first, "  "), end="")
    print(f"The same program in a second process:\n  {second.splitlines()[-1]}")


def main() -> None:
    model = Transformer(Config())
    print("A two-layer transformer, on three input shapes:")
    for shape in SHAPES:
        compare(model, shape)
    show_first_entry()

    print("\nAfter model.config.temperature = 0.7:")
    model.config.temperature = 0.7
    compare(model, SHAPES[0])
    explanation = guardcache.explain(fast_predict)
    print(f"  the first of them missed on {explanation.misses[-1]}")

    stats = guardcache.stats(fast_predict)
    print(
        f"\n{stats.calls} calls: {stats.hits} hits, {stats.misses} misses, "
        f"{stats.fallbacks} fallbacks. Hit rate {stats.hit_rate:.0%}."
    )
    if stats.fallbacks:
        sys.exit(str(explanation))
    show_kernel_language()


if __name__ == "__main__":
    main()
