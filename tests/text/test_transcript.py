"""Stop strings and streamed text, with a tokenizer of single bytes."""

import pytest

from kinference.text.transcript import Transcript


def decode(tokens, skip_special=True):
    return bytes(tokens).decode(errors="replace").removeprefix(" ")  # as SentencePiece drops a first space


@pytest.mark.parametrize(
    ("prompt", "answer", "stops", "text"),
    [
        ("a", " bä€😀c", [], " bä€😀c"),
        ("a", "b EN d ENEND e", ["END"], "b EN d EN"),
        ("a", "b EN", ["END"], "b EN"),
        ("a", "xö€y", ["ö₤", "€"], "xö"),
        ("a", "xabcd", ["bc", "abcd"], "xa"),
        ("END", "ab", ["END"], "ab"),
        ("a E", "NDb", ["END"], ""),
        ("😀😀😀a", " b", [], " b"),
    ],
)
def test_settled_text_only_grows_towards_the_final_text(prompt, answer, stops, text):
    start = list(prompt.encode())
    transcript, tokens, settled = Transcript(decode, start, stops), [], ""
    for token in answer.encode():
        stopped = transcript.completes_stop(start + tokens, token)
        tokens.append(token)
        if stopped:
            break
        earlier, settled = settled, transcript.settled(tokens)
        assert settled.startswith(earlier) and text.startswith(settled)
    assert transcript.final(tokens) == text
    assert len(text) - len(settled) <= 2
