"""Models that we did not write: inference, `generate` and training, equal to plain bit for bit."""

import pytest

import guardcache

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
from tests.models.architectures import inputs_of, model_of  # noqa: E402

NAMES = ["gpt2", "llama", "bert", "t5", "vit", "resnet"]


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def assert_breaks_only_on_contents(fast):
    reasons = [each.reason for each in guardcache.explain(fast).breaks]
    assert [reason for reason in reasons if "depends on the contents" not in reason] == []


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("compiler", [None, "eager"])
@torch.no_grad()
def test_inference_is_one_graph(name, compiler):
    model = model_of(name, pad_token_id=None)  # or GPT-2 looks for padding among the tokens
    backend = guardcache.backends.fx(compiler) if compiler else "eager"
    fast = guardcache.jit(model, backend=backend, fullgraph=True)
    for _ in range(3):
        inputs = inputs_of(name)
        got, expected = fast(**inputs), model(**inputs)
        assert (type(got), list(got)) == (type(expected), list(expected))
        assert_equal(got.logits, expected.logits)
    stats = guardcache.stats(fast)
    assert (stats.graphs, stats.breaks, stats.hits) == (1, 0, 2)


@pytest.mark.parametrize("name", NAMES)
def test_training_steps(name):
    settled = {"problem_type": "single_label_classification"}  # or the first call sets it
    plain, model = model_of(name, **settled).train(), model_of(name, **settled).train()
    fast, inputs = guardcache.jit(model), inputs_of(name, with_labels=True)
    for each, call in ((plain, plain), (model, fast)):
        torch.manual_seed(1)  # for dropout
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            call(**inputs).loss.backward()
            optimizer.step()
    assert_equal(model.state_dict(), plain.state_dict())
    assert guardcache.stats(fast).hits == 2
    assert_breaks_only_on_contents(fast)


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5"])
def test_generate_hits_while_the_cache_grows(name):
    plain, model = model_of(name), model_of(name)
    model.forward = guardcache.jit(model.forward)
    prompt = inputs_of(name)["input_ids"]
    options = {"min_new_tokens": 20, "max_new_tokens": 20, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    assert_equal(model.generate(prompt, **options).logits, plain.generate(prompt, **options).logits)
    assert guardcache.stats(model.forward).hits >= 16
    assert_breaks_only_on_contents(model.forward)


@torch.no_grad()
def test_a_branch_on_the_mask_is_the_only_break():
    model, inputs = model_of("llama"), inputs_of("llama")
    fast = guardcache.jit(model)
    for padding in (0, 2, 0, 3):
        mask = torch.ones(2, 8, dtype=torch.long)
        mask[0, :padding] = 0
        got, expected = (each(**inputs, attention_mask=mask) for each in (fast, model))
        assert_equal(got.logits, expected.logits)
    assert guardcache.stats(fast).hits == 2
    assert_breaks_only_on_contents(fast)


@torch.no_grad()
def test_changes_to_the_configuration_and_the_model_are_seen():
    model, inputs = model_of("gpt2", n_layer=1, pad_token_id=None), inputs_of("gpt2")
    fast = guardcache.jit(model)
    block = model.transformer.h[0]
    changes = [
        lambda: None,
        lambda: setattr(model.config, "output_hidden_states", True),
        lambda: block.register_forward_hook(lambda layer, args, output: output * 2),
        lambda: setattr(block.mlp, "act", torch.nn.Tanh()),
        model.double,
    ]
    for change in changes:
        change()
        for _ in range(2):
            got, expected = fast(**inputs), model(**inputs)
            assert list(got) == list(expected)
            assert_equal((got.logits, got.hidden_states), (expected.logits, expected.hidden_states))
    assert guardcache.stats(fast).hits >= len(changes) - 1


def test_a_bad_token_raises_as_in_plain_and_the_next_call_hits():
    model, inputs = model_of("gpt2"), inputs_of("gpt2")
    fast = guardcache.jit(model)
    fast(**inputs)
    with pytest.raises(IndexError, match="index out of range"):
        fast(input_ids=inputs["input_ids"] + 100)
    assert_equal(fast(**inputs).logits, model(**inputs).logits)
    assert guardcache.stats(fast).hits == 2
