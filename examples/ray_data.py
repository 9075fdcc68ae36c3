"""Embed and translate each line of SOURCE, a text file or a folder of them, into Parquet files in TARGET."""

from pathlib import Path

import click
import pyarrow as pa
from local_ray import local_cluster

from kinference.text import Embedder, Translator

LINES_IN_BATCH = 256


class Annotate:
    """Ray makes one in each worker. The models arrive as pickles, and open their folders there."""

    def __init__(self, embedder: Embedder, translator: Translator) -> None:
        self.embedder, self.translator = embedder, translator

    def __call__(self, batch: pa.Table) -> pa.Table:
        lines = batch["text"].to_pylist()
        vectors = pa.FixedSizeListArray.from_arrays(self.embedder.embed(lines).ravel(), self.embedder.dimension)
        translations = pa.array(self.translator.translate(lines))
        return batch.append_column("embedding", vectors).append_column("translation", translations)


def annotate(source: Path, target: Path, models: tuple[Embedder, Translator], workers: int, cpus: int) -> None:
    import ray.data

    # A block goes to one worker, and a whole file would be one block.
    lines = ray.data.read_text(str(source)).repartition(target_num_rows_per_block=LINES_IN_BATCH)
    pool = ray.data.ActorPoolStrategy(size=workers)
    rows = lines.map_batches(
        Annotate,
        fn_constructor_args=models,
        compute=pool,
        num_cpus=cpus,
        batch_size=LINES_IN_BATCH,
        batch_format="pyarrow",
    )
    rows.write_parquet(str(target))


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("target", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--embedder", required=True, help="The folder of an embedding model.")
@click.option("--pooling", help="For a folder without sentence-transformers files.")
@click.option("--translator", required=True, help="The folder of a translation model.")
@click.option("--to", "language", default="de", show_default=True)
@click.option("--workers", type=click.IntRange(min=1), default=2, show_default=True)
@click.option("--cpus", type=click.IntRange(min=1), default=1, show_default=True, help="For each worker.")
def main(
    source: Path,
    target: Path,
    embedder: str,
    pooling: str | None,
    translator: str,
    language: str,
    workers: int,
    cpus: int,
) -> None:
    # Ray reserves CPUs without confining a worker to them, so each model is told how many it has.
    models = Embedder(embedder, pooling, threads=cpus), Translator(translator, target=language, threads=cpus)
    with local_cluster(workers * cpus + 1):  # one more for reading and writing, which would otherwise never start
        annotate(source, target, models, workers, cpus)


if __name__ == "__main__":
    main()
