"""Models that we did not write, handed to a compiler that traces their graphs again."""

import pytest

import guardcache
from guardcache.backends import fx

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
from tests.models.architectures import inputs_of, model_of  # noqa: E402


def assert_each_graph_compiled_once(fast):
    text, stats = str(guardcache.explain(fast)), guardcache.stats(fast)
    assert text.count("# compiled by aot_eager") == stats.graphs == stats.misses
    assert not any(words in text for words in ("not compiled", "; uncompiled", "; compiled"))


def test_a_training_step_is_one_graph():
    plain, model = (model_of("gpt2", n_layer=1).train() for _ in range(2))
    fast = guardcache.jit(model, backend=fx("aot_eager"), fullgraph=True)
    inputs = inputs_of("gpt2", with_labels=True)
    for call in (plain, fast):
        torch.manual_seed(1)  # for dropout
        for _ in range(2):
            call(**inputs).loss.backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, plain)))
    assert guardcache.stats(fast).hits == 1
    assert_each_graph_compiled_once(fast)


def test_one_graph_serves_a_growing_cache():
    plain, model = (model_of("llama", num_hidden_layers=1) for _ in range(2))
    model.forward = guardcache.jit(model.forward, backend=fx("aot_eager"), fullgraph=True)
    prompt = inputs_of("llama")["input_ids"]
    options = {"min_new_tokens": 12, "max_new_tokens": 12, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    got, expected = (each.generate(prompt, **options).logits for each in (model, plain))
    torch.testing.assert_close(got, expected)
    assert guardcache.stats(model.forward).hits >= 9
    assert_each_graph_compiled_once(model.forward)
