"""Profile a small ranking service whose three caches miss more often than they should.

Run `python examples/hit_rates.py report.html` to write an HTML report. Without the file name, it
only prints the report as text.
"""

import functools
import sys

import numpy as np

import guardcache
from guardcache import Array, CodeCache, Const, Frame, specialize
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode, NumPyArrayShapeMatchGuard

REQUESTS = 3000
FEATURES = 16
BATCH_SIZES = [4, 8, 12, 16, 24, 32, 48, 64]
POPULARITY = [0.05, 0.3, 0.05, 0.25, 0.05, 0.2, 0.04, 0.06]
TEMPERATURE = 1.0


@guardcache.jit(dynamic=False, max_entries=4)
def score(batch, weights):
    logits = batch @ weights / TEMPERATURE
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


def build(request):
    """Stands where a compiler would: it fixes `k`, and has no use for `request_id`."""
    kernel = functools.partial(request.function, k=request.classes["k"])
    return lambda scores, k, request_id: kernel(scores, request_id=request_id)


@specialize(build, params={"scores": Array(shape="rank"), "k": Const(), "request_id": Const()})
def top_k(scores, k, request_id):
    return np.argsort(scores)[::-1][:k]


buffers = CodeCache(max_entries=6)


def buffer_for(batch):
    """An array to work in, kept by shape."""
    buffer = buffers.lookup(Frame(locals={"batch": batch}))
    if buffer is None:
        buffer = np.empty(batch.shape)
        same_shape = NumPyArrayShapeMatchGuard(list(batch.shape), batch.ndim)
        buffers.insert([GuardNode(same_shape, [LocalVarExprNode("batch")])], buffer)
    return buffer


def serve():
    global TEMPERATURE
    rng = np.random.default_rng(0)
    weights = rng.normal(size=FEATURES)
    for request in range(REQUESTS):
        if request == REQUESTS // 2:
            TEMPERATURE = 0.7
        batch = rng.normal(size=(rng.choice(BATCH_SIZES, p=POPULARITY), FEATURES))
        centered = np.subtract(batch, batch.mean(), out=buffer_for(batch))
        top_k(score(centered, weights), k=3, request_id=request // 5)


def main():
    with guardcache.profile() as profile:
        serve()
    print(profile)
    if len(sys.argv) > 1:
        profile.to_html(sys.argv[1])


if __name__ == "__main__":
    main()
