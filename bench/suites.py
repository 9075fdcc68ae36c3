"""The suites and their float32 targets: how many times as fast as the fastest peer kinference should be."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.cases import Batch, Product, Sentences
from bench.measure import Settings, measure_exports, measure_models, measure_products
from bench.results import Result
from bench.startup import measure_startup

BERT = [
    Batch("bert", tokens, target) for tokens, target in {32: 1.4, 64: 1.25, 128: 1.12, 256: 1.1, 512: 1.1}.items()
]
GPT2 = [Batch("gpt2", tokens, target) for tokens, target in {50: 1.3, 100: 1.15, 200: 1.15, 256: 1.15}.items()]
MINILM: list[Batch | Sentences] = [
    Sentences("minilm", 200, target=1.8),
    Batch("minilm", 64, target=1.1, batch=32, padded=True),
]

# Here the target is the time of the fastest export over that of the slowest.
BERT_EXPORTS = ["bert", "bert-dynamo", "bert-contrib"]
BERT_EXPORT_CASES = [Batch("bert", tokens, target=1 / 1.05) for tokens in (32, 128, 512)]

OTHERS = [
    Batch("bert", 64, batch=8, padded=True),
    Batch("bert-ner", 128),
    Batch("distilgpt2", 100),
    Batch("gpt2-no-past", 100),
    Batch("gpt2", 1, past=128),
    Batch("smollm2", 128),
]

LARGE_SIZES = [(2048, 1024, 2048), (1024, 2048, 2048), (2048, 2048, 2048), (3072, 3072, 3072)]
ODD_SIZES = [
    (1, 768, 50257),
    (1, 3072, 768),
    (7, 3072, 768),
    (32, 768, 3072),
    (333, 517, 1001),
    (97, 101, 103),
    (4096, 64, 64),
    (64, 8192, 64),
    (1000, 17, 1000),
    (3001, 768, 9),
    (2048, 2048, 1),
]
PRODUCTS = [Product(size, 1.05) for size in LARGE_SIZES] + [Product(size, 1.0) for size in ODD_SIZES]

# Against onnxruntime.
STARTUP = [Batch("bert", 16, target=1.5), Batch("gpt2", 16, target=2.0), Batch("minilm", 16, target=1.0)]

SUITES: dict[str, Callable[[Settings], Iterator[Result]]] = {
    "bert": partial(measure_models, BERT),
    "gpt2": partial(measure_models, GPT2),
    "minilm": partial(measure_models, MINILM),
    "bert-exports": partial(measure_exports, BERT_EXPORTS, BERT_EXPORT_CASES),
    "others": partial(measure_models, OTHERS),
    "matmul": partial(measure_products, PRODUCTS),
    "startup": partial(measure_startup, STARTUP),
}
