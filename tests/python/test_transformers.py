"""attn_implementation="attnkit" beside "eager"."""

import copy

import pytest
import torch
import transformers as hf
from numerics import assert_close, randn
from pretrained import BERT, GPT2, MINILM, SENTENCES, SMOLLM, WHISPER, large, load, tokenize

TOLERANCE = 1e-4
IMPLEMENTATIONS = ("attnkit", "eager")
pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture
def without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", [MINILM, large(BERT)])
def test_encoders(name, attention_calls):
    ours, eager = (load(name, implementation) for implementation in IMPLEMENTATIONS)
    for texts in (SENTENCES, SENTENCES[:1]):
        batch = tokenize(name, texts)
        assert_close(ours(**batch)[0], eager(**batch)[0], TOLERANCE)
    assert len(attention_calls) == 2 * ours.config.num_hidden_layers


def test_whisper(attention_calls):
    time = torch.arange(48000) / 16000
    sounds = [torch.sin(900 * time**2).numpy(), 0.1 * randn(20000).numpy()]
    extractor = hf.AutoFeatureExtractor.from_pretrained(WHISPER)
    text = tokenize(WHISPER, SENTENCES[:2])
    batch = {
        **extractor(sounds, sampling_rate=16000, return_tensors="pt"),
        "decoder_input_ids": text.input_ids,
        "decoder_attention_mask": text.attention_mask,
    }
    ours, eager = (load(WHISPER, implementation)(**batch) for implementation in IMPLEMENTATIONS)
    assert_close(ours.encoder_last_hidden_state, eager.encoder_last_hidden_state, TOLERANCE)
    assert_close(ours.last_hidden_state, eager.last_hidden_state, TOLERANCE)
    assert len(attention_calls) == 4 + 2 * 4


def generate(model, batch, tokens, cache):
    return model.generate(
        **batch,
        do_sample=False,
        min_new_tokens=tokens,
        max_new_tokens=tokens,
        cache_implementation=cache,
        pad_token_id=0,
        return_dict_in_generate=True,
        output_logits=True,
    )


def assert_same_generation(models, batch, tokens, cache):
    ours, eager = (generate(model, batch, tokens, cache) for model in models)
    assert torch.equal(ours.sequences, eager.sequences)
    assert_close(torch.stack(ours.logits), torch.stack(eager.logits), TOLERANCE)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", [large(GPT2), large(SMOLLM)])
def test_greedy_generation(name, cache, attention_calls):
    models = [load(name, which, hf.AutoModelForCausalLM) for which in IMPLEMENTATIONS]
    for prompts in (SENTENCES[:2], SENTENCES[1:2]):
        assert_same_generation(models, tokenize(name, prompts, padding_side="left"), 64, cache)
    assert len(attention_calls) == 2 * 64 * models[0].config.num_hidden_layers


SMALL = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.3,  # scores large enough for each option to matter
}
DECODERS = {
    "llama": hf.LlamaConfig(**SMALL),
    "gemma2": hf.Gemma2Config(
        **SMALL, sliding_window=6, attn_logit_softcapping=1.5, query_pre_attn_scalar=9
    ),
    "gpt-oss": hf.GptOssConfig(**SMALL, sliding_window=6, num_local_experts=4),
}


def random_pair(config, kind=hf.AutoModelForCausalLM):
    models = []
    for implementation in IMPLEMENTATIONS:
        torch.manual_seed(0)
        model = kind.from_config(copy.deepcopy(config), attn_implementation=implementation)
        models.append(model.eval())
    return models


def random_batch(length, padding):
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[0, :padding] = 0
    return {"input_ids": torch.randint(3, 100, (2, length)), "attention_mask": mask}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(("length", "padding"), [(4, 0), (20, 0), (20, 7)])
@pytest.mark.parametrize("family", DECODERS)
def test_small_decoders(family, length, padding, cache, attention_calls):
    assert_same_generation(random_pair(DECODERS[family]), random_batch(length, padding), 10, cache)
    assert len(attention_calls) == 10 * 2
    assert {k.shape[1] for _, k, _, _ in attention_calls} == {2}


@pytest.mark.parametrize("padding", [0, 3])
def test_position_bias(padding, attention_calls):
    config = hf.T5Config(
        vocab_size=100,
        d_model=32,
        d_kv=8,
        d_ff=32,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
    )
    models, batch = random_pair(config, hf.AutoModelForSeq2SeqLM), random_batch(9, padding)
    ours, eager = (model(**batch, decoder_input_ids=batch["input_ids"])[0] for model in models)
    assert_close(ours, eager, TOLERANCE)
    assert len(attention_calls) == 3 * 2
    assert_same_generation(models, batch, 5, "dynamic")


TRANSLATOR = {
    "vocab_size": 100,
    "d_model": 32,
    "init_std": 0.3,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 32))
    },
}
WRITTEN_FOR_EAGER = {
    "decoder not marked causal": hf.PegasusXConfig(**TRANSLATOR),
    "encoder not marked at all": hf.SplinterConfig(**SMALL),
    "mask extended by addition": hf.DeepseekV4Config(
        **SMALL | {"num_hidden_layers": 4, "num_key_value_heads": 1},
        sliding_window=6,
        moe_intermediate_size=32,
        n_routed_experts=8,
        q_lora_rank=16,
        o_groups=2,
        o_lora_rank=16,
    ),
}


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("kind", WRITTEN_FOR_EAGER)
def test_models_that_support_no_fused_attention(kind, padding, attention_calls):
    config, batch = WRITTEN_FOR_EAGER[kind], random_batch(20, padding)
    if config.is_encoder_decoder:
        batch["decoder_input_ids"] = batch["input_ids"]
    ours, eager = (model(**batch)[0][:, padding:] for model in random_pair(config, hf.AutoModel))
    assert_close(ours, eager, TOLERANCE)
    assert attention_calls


@pytest.mark.parametrize("family", DECODERS)
def test_a_short_plain_prompt_needs_no_mask(family, attention_calls):
    random_pair(DECODERS[family])[0](**random_batch(4, 0))
    assert [options["mask"] for *_, options in attention_calls] == [None, None]


@pytest.mark.parametrize("option", ["indices", "block_indices", "sinks"])
def test_options_that_would_be_lost_are_refused(option):
    x = randn(1, 2, 3, 4)
    with pytest.raises(ValueError, match=f"`{option}`"):
        hf.AttentionInterface()["attnkit"](torch.nn.Module(), x, x, x, None, **{option: x})


def test_compiled_model():
    ours, eager = random_pair(DECODERS["gemma2"])
    batch = random_batch(9, 0)
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    assert_close(compiled(**batch).logits, eager(**batch).logits, TOLERANCE)


def test_training_is_refused():
    batch = random_batch(5, 0)
    with torch.enable_grad(), pytest.raises(NotImplementedError, match="no gradients"):
        random_pair(DECODERS["gpt-oss"])[0](**batch).logits.sum().backward()
    model, _ = random_pair(hf.LlamaConfig(**SMALL, attention_dropout=0.1))
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        model.train()(**batch)


def test_a_model_with_its_own_attention_is_refused():
    with pytest.raises(ValueError, match="AttentionInterface"):
        random_pair(hf.BloomConfig(vocab_size=100))[0](**random_batch(5, 0))
