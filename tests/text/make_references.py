"""Writes references.json: what transformers' `generate` gives for the tiny models in tests/fixtures/text.

    python tests/text/make_references.py CHECKPOINTS

It needs torch and transformers. `tests/fixtures/make_fixtures.py --checkpoints CHECKPOINTS` writes the models.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
import transformers

PROMPTS = ["the house is small", "a", "one two three and one two three and one"]
CHAT = [{"role": role, "content": text} for role, text in zip(["user", "assistant", "user"], ["hi", "yes", "the"])]


def all_settings(common, first, phrase, stop):
    """Random weights seldom end a text, so tokens that the model likes stand in as ends and bans."""
    ends = {"eos_token_id": common[:3]}
    for beams in ({}, {"num_beams": 4, "num_return_sequences": 3}):
        for settings in (
            {},
            {"max_length": 40},
            {"max_new_tokens": 1},
            ends,
            {**ends, "min_new_tokens": 7},
            {**ends, "min_length": 12, "max_length": 36},
            {"repetition_penalty": 1.6},
            {"repetition_penalty": 0.8, "renormalize_logits": True, "bad_words_ids": [common[:1]]},
            {"no_repeat_ngram_size": 1},
            {"no_repeat_ngram_size": 2},
            {"no_repeat_ngram_size": 3, "repetition_penalty": 0.5},
            {"forced_bos_token_id": 9, "forced_eos_token_id": 7, "begin_suppress_tokens": common},
            {"begin_suppress_tokens": first},
            {"bad_words_ids": [common[1:2], phrase]},
            {"suppress_tokens": list(range(20, 140)), "renormalize_logits": True},
            {"decoder_start_token_id": 11},
            {"stop_strings": [stop]},
        ):
            yield {**beams, **settings}
    for early_stopping in (False, True, "never"):
        for length_penalty in (-0.5, 0.0, 1.0, 2.0):
            beams = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 14}
            yield {**beams, **ends, "early_stopping": early_stopping, "length_penalty": length_penalty}


def generate(model, tokenizer, prompt, settings):
    """Each returned sequence's new tokens, and for beam search their scores."""
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    options = {"return_dict_in_generate": True, "output_scores": True, **settings}
    if stops := options.pop("stop_strings", None):
        options["stopping_criteria"] = [transformers.StopStringCriteria(tokenizer, stops)]
    output = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    rows = output.sequences[:, 1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist()
    if "num_beams" not in settings:
        return {"tokens": rows}
    lengths = (output.beam_indices >= 0).sum(1).tolist()
    # Where fewer sequences are possible than were asked for, fillers score -1e9.
    scores = [round(score, 5) for score in output.sequences_scores.tolist() if score > -1e8]
    return {"tokens": [row[:length] for row, length, _ in zip(rows, lengths, scores)], "scores": scores}


def references(checkpoint):
    seq2seq = transformers.AutoConfig.from_pretrained(checkpoint).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(checkpoint).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    plain = [generate(model, tokenizer, prompt, {})["tokens"][0] for prompt in PROMPTS]
    counts = Counter(token for row in plain for token in row if token not in tokenizer.all_special_ids)
    common = [token for token, _ in counts.most_common(4)]
    longest = max(plain, key=len)
    stop = tokenizer.decode(longest[3:6])[1:-1] or "e"
    for settings in all_settings(common, [row[0] for row in plain], longest[2:4], stop):
        results = [generate(model, tokenizer, prompt, settings) for prompt in PROMPTS]
        yield {"model": checkpoint.name, "settings": settings, "results": results}
    if tokenizer.chat_template:
        tokens = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)
        yield {"model": checkpoint.name, "chat": CHAT, "tokens": tokens}


def main():
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    cases = [case for name in ("gpt2", "llama", "t5", "bart") for case in references(Path(sys.argv[1], name))]
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    head = f'"transformers": "{transformers.__version__}", "prompts": {json.dumps(PROMPTS)}'
    Path(__file__).with_name("references.json").write_text(f'{{{head}, "cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
