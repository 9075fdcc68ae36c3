"""/translate, in LibreTranslate's shapes."""

from urllib.parse import urlencode

import pytest
from serve.servers import TEXT, serving

from kinference.text import Generator, Translator

pytestmark = pytest.mark.filterwarnings("ignore:.*hit the length limit")

LINES = ["the cat sat on the mat", "a dog", "good morning"]
GOOD = {"q": LINES[0], "source": "en", "target": "de"}


@pytest.fixture(scope="module")
def german():
    return Translator(TEXT / "t5", "en", "de")


@pytest.mark.parametrize("target", ["de", "fr"])
def test_each_pair_gives_the_librarys_translation(server, target):
    wanted = Translator(TEXT / "t5", "en", target).translate(LINES)

    def translated(q):
        return server.call("/translate", GOOD | {"q": q, "target": target, "api_key": ""}).json["translatedText"]

    assert translated(LINES) == wanted and translated(LINES[1]) == wanted[1]
    assert translated(f"{LINES[0]}\r\n\n{LINES[1]}\n") == f"{wanted[0]}\n\n{wanted[1]}\n"
    assert translated("") == "" and translated([]) == []


def test_a_long_line_is_split_into_sentences(server, german):
    line = "The cat sat on the mat. " * 8
    (wanted,) = german.translations([line], num_beams=2, max_new_tokens=3, min_new_tokens=None)
    answer = server.call("/translate", GOOD | {"q": line, "num_beams": 2, "max_tokens": 3}).json
    assert wanted.parts == 8 and answer == {"translatedText": wanted.text, "truncated": True}


def test_forms_and_auto(server, german):
    given, (wanted,) = GOOD | {"source": "auto", "format": "text", "alternatives": 0}, german.translate(LINES[:1])
    parts = [f'--x\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in given.items()]
    for body, kind in (
        (urlencode(given).encode(), "application/x-www-form-urlencoded"),
        (given, "application/x-www-form-urlencoded"),
        (f"{''.join(parts)}--x--\r\n".encode(), "multipart/form-data; boundary=x"),
    ):
        answer = server.call("/translate", body, Content_Type=kind).json
        assert (answer["translatedText"], answer["detectedLanguage"]["language"]) == (wanted, "en")


def test_alternatives_are_the_next_beams(server, german):
    (result,) = german.generator.generate(german.prefix + LINES[0], num_return_sequences=3, **german.settings)
    answer = server.call("/translate", GOOD | {"alternatives": 2}).json
    wanted = list(dict.fromkeys(each.text.strip() for each in result.alternatives))
    assert [answer["translatedText"], *answer["alternatives"]] == wanted and len(wanted) > 1


def test_languages(server):
    listed = {each["code"]: each["targets"] for each in server.call("/languages").json}
    assert listed == {"en": ["de", "fr"], "de": [], "fr": []}


def test_the_operator_can_name_a_models_languages():
    with serving({"bart": TEXT / "bart"}, loading={"source": "en", "target": "nl"}, max_new_tokens=5) as running:
        answer = running.call("/translate", GOOD | {"target": "nl"}).json
    assert (
        answer["translatedText"] == Generator(TEXT / "bart").generate(LINES[0], max_new_tokens=5)[0].text.strip()
    )


@pytest.mark.parametrize(
    "mistake",
    [
        *({"q": value} for value in (None, 3, [3], "cat " * 80, "a\n" * 65, "The cat sat. " * 70)),
        *({"source": None}, {"source": "de"}, {"target": "es"}, {"format": "html"}, {"alternatives": 6}),
        *({"num_beams": 7}, {"max_tokens": 49}, {"model": "gpt2"}, {"formality": "more"}),
    ],
)
def test_a_mistake_is_refused_by_name(server, mistake):
    assert server.call("/translate", GOOD | mistake).complaint().startswith(f"{next(iter(mistake))}: ")
