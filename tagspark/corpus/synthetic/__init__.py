"""A seeded synthetic corpus with topics, sessions and groups. Scale 1 matches Garg and Weber's crawl.

The same scale, seed and shape give the same photos on Spark, in files and in memory.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from tagspark.corpus.synthetic.photos import generate_photo_block
from tagspark.corpus.synthetic.population import Population
from tagspark.corpus.synthetic.shape import SHAPES, Shape
from tagspark.errors import InputError, unknown
from tagspark.schemas import PHOTOS

__all__ = ["SHAPES", "Shape", "generate", "generate_table", "write_parquet"]

_BLOCKS_PER_PARTITION = 8


def generate(spark: SparkSession, scale: float, seed: int = 0, shape: Shape | str = "reference") -> DataFrame:
    """Generate the photos table on the executors. `shape` is a `Shape` or a key of `SHAPES`."""
    block_count = len(_create_population(scale, seed, shape).blocks)

    def generate_blocks(block_indices: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        population = _create_population(scale, seed, shape)
        for batch in block_indices:
            for block in batch["id"].to_pylist():
                yield from generate_photo_block(population, block).to_batches()

    partition_count = max(
        block_count // _BLOCKS_PER_PARTITION, min(block_count, spark.sparkContext.defaultParallelism)
    )
    return spark.range(block_count, numPartitions=partition_count).mapInArrow(generate_blocks, PHOTOS)


def generate_table(scale: float, seed: int = 0, shape: Shape | str = "reference") -> pa.Table:
    """Generate the photos in memory, without Spark."""
    population = _create_population(scale, seed, shape)
    return pa.concat_tables(
        generate_photo_block(population, block) for block in range(len(population.blocks))
    )


def write_parquet(
    directory: Path | str, scale: float, seed: int = 0, shape: Shape | str = "reference"
) -> int:
    """Write the photos into a new or empty local directory, without Spark, and return their count."""
    population, directory = _create_population(scale, seed, shape), Path(directory)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is in use; name a new or empty directory")
    directory.mkdir(parents=True, exist_ok=True)

    def write_part(first_block: int) -> int:
        blocks = range(len(population.blocks))[first_block : first_block + _BLOCKS_PER_PARTITION]
        table = pa.concat_tables(generate_photo_block(population, block) for block in blocks)
        pq.write_table(
            table, directory / f"part-{first_block // _BLOCKS_PER_PARTITION:05}.parquet", row_group_size=2**18
        )
        return table.num_rows

    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        return sum(executor.map(write_part, range(0, len(population.blocks), _BLOCKS_PER_PARTITION)))


def _create_population(scale: float, seed: int, shape: Shape | str) -> Population:
    if isinstance(shape, str) and shape not in SHAPES:
        raise unknown("shape", shape, SHAPES)
    return Population(SHAPES[shape] if isinstance(shape, str) else shape, scale, seed)
