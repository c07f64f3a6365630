"""`tagspark ingest` on each format, against an installation of another release, in one run.

    python -m benchmarks.ingest --baseline VENV/bin/tagspark [--rows 2000000] [--only csv,jsonl]
    python -m benchmarks.ingest --deltas [--only csv,parquet]    # `refresh` with 1% new photos

The dumps are synthetic. Each side is a fresh process, so it pays for its imports and any JVM.
CPU seconds are sampled from the whole process tree. Formats of many small files get a fraction of the rows.
"""

import argparse
import bz2
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd
import psutil

type Photo = dict[str, Any]


def generate_photos(count: int, seed: int) -> pd.DataFrame:
    """As in YFCC100M, a third have no tags, and many tags are rare or not spelt clean."""
    random = np.random.default_rng(seed)
    sizes = random.geometric(1 / 7, count) * (random.random(count) > 0.31)
    endings = ["", "", "", "", "", "", " park", " by Night", "é", "'s"]
    words = np.array([f"tag{rank:x}{endings[rank % 10]}" for rank in range(200_000)], object)
    tags = words[np.exp(random.random(sizes.sum()) * np.log(len(words))).astype(int)]
    index = np.arange(count)
    return pd.DataFrame(
        {
            "photo_id": (1_000_000_000 + index * 37).astype(str),
            "user_id": [f"{10_000_000 + user}@N00" for user in random.zipf(1.2, count) % 100_000],
            "tags": [each.tolist() for each in np.split(tags, np.cumsum(sizes)[:-1])],
            "title": [f"IMG_{number % 9973}" for number in range(count)],
            "posted_at": 1_200_000_000 + index * 53,
            "public": random.random(count) > 0.1,
        }
    )


def write_csv(photos: pd.DataFrame, directory: Path, name: str = "photos.csv") -> None:
    photos.assign(tags=photos["tags"].map(",".join)).to_csv(directory / name, index=False)


def write_small_csv_files(photos: pd.DataFrame, directory: Path) -> None:
    for start in range(0, len(photos), 50):
        write_csv(photos[start : start + 50], directory, f"part-{start}.csv")


def write_yfcc(photos: pd.DataFrame, directory: Path, codec: Any = None) -> None:
    for part in range(4):
        path = directory / f"yfcc100m_dataset-{part}{'.bz2' if codec else ''}"
        with codec.open(path, "wt") if codec else path.open("w") as file:
            for line, photo_id, user_id, tags, title, posted_at, _ in photos[part::4].itertuples():
                file.write(
                    f"{line}\t{photo_id}\t{line * 0x9E3779B97F4A7C15F39CC061:032x}\t{user_id}\tname\t"
                    f"2012-02-16 09:56:37.0\t{posted_at}\tCanon+PowerShot+S2+IS\t{title}\t"
                    f"{'A+few+words%2C+about+the+day.+' * (line % 4)}\t{','.join(map(quote_plus, tags))}\t\t"
                    f"-81.804885\t24.550558\t12\thttp://www.flickr.com/photos/{user_id}/{photo_id}/\t"
                    f"http://farm8.staticflickr.com/7205/{photo_id}.jpg\tAttribution License\t"
                    "http://creativecommons.org/licenses/by/2.0/\t7205\t8\t0a1b2c3d4e\t0a1b2c3d4e\tjpg\t0\n"
                )


def list_pages(photos: pd.DataFrame) -> Iterator[tuple[int, list[Photo]]]:
    listed = (
        {
            "id": photo_id,
            "owner": user_id,
            "title": title,
            "ispublic": int(public),
            "dateupload": str(posted_at),
        }
        | {"tags": " ".join(tag.lower().replace(" ", "") for tag in tags)}
        for _, photo_id, user_id, tags, title, posted_at, public in photos.itertuples()
    )
    return enumerate(map(list, batched(listed, 250, strict=False)))


def write_api_json(photos: pd.DataFrame, directory: Path) -> None:
    for number, page in list_pages(photos):
        reply = {"photos": {"perpage": 250, "photo": page}, "stat": "ok"}
        (directory / f"search-{number}.json").write_text(json.dumps(reply))


def write_api_xml(photos: pd.DataFrame, directory: Path) -> None:
    for number, page in list_pages(photos):
        elements = (
            " ".join(f"{name}={quoteattr(str(value))}" for name, value in photo.items()) for photo in page
        )
        body = "".join(f"<photo {attributes} />\n" for attributes in elements)
        (directory / f"search-{number}.xml").write_text(
            f'<rsp stat="ok"><photos perpage="250">{body}</photos></rsp>'
        )


def write_export(photos: pd.DataFrame, directory: Path) -> None:
    with zipfile.ZipFile(directory / "export_part1.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for _, photo_id, _, tags, title, posted_at, public in photos.itertuples():
            photo = {
                "id": photo_id,
                "name": title,
                "date_imported": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(posted_at)),
                "photopage": f"https://www.flickr.com/photos/ana/{photo_id}/",
                "tags": [{"tag": tag, "user": "https://www.flickr.com/photos/ana/"} for tag in tags],
                "privacy": "public" if public else "private",
            }
            archive.writestr(f"photo_{photo_id}.json", json.dumps(photo, indent=4))


# The writer of each format, and its share of --rows.
FORMATS: dict[str, tuple[Callable[[pd.DataFrame, Path], object], float]] = {
    "csv": (write_csv, 1),
    "csv-gzip": (lambda photos, directory: write_csv(photos, directory, "photos.csv.gz"), 0.25),
    "csv-small-files": (write_small_csv_files, 0.05),
    "jsonl": (lambda photos, path: photos.to_json(path / "photos.jsonl", orient="records", lines=True), 1),
    "parquet": (lambda photos, path: photos.to_parquet(path / "photos.parquet", row_group_size=100_000), 1),
    "yfcc": (write_yfcc, 1),
    "yfcc-bz2": (lambda photos, directory: write_yfcc(photos, directory, bz2), 0.25),
    "api-json": (write_api_json, 0.1),
    "api-xml": (write_api_xml, 0.1),
    "export": (write_export, 0.02),
}


def measure_ingest(command: Sequence[str], dump: Path, environment: dict[str, str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as output:
        start, cpu_seconds = time.perf_counter(), dict[int, float]()
        arguments = [*command, "ingest", str(dump), "--work", f"{directory}/work", "--json"]
        process = psutil.Popen(
            arguments, stdout=output, stderr=subprocess.DEVNULL, env=environment, cwd=directory
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                cpu_seconds |= {
                    each.pid: sum(each.cpu_times()[:2]) for each in [process, *process.children(True)]
                }
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        document = json.load(output)
    if "error" in document:
        raise RuntimeError(f"{command[0]}: {document['error']}")
    return {"seconds": seconds, "cpu_seconds": sum(cpu_seconds.values()), "kept": document["kept"]}


def measure_deltas(photos: pd.DataFrame, write: Callable[[pd.DataFrame, Path], object]) -> dict[str, float]:
    """Return the seconds of the ingest stage of a first `refresh`, and of the next with 1% new photos."""
    seconds, boundary = [], len(photos) * 100 // 101
    with tempfile.TemporaryDirectory() as scratch:
        dumps, work = Path(scratch, "dumps"), Path(scratch, "work")
        dumps.mkdir()
        # With one bad record and gate.max_bad=0, each run ends after its ingest stage.
        (dumps / "bad.jsonl").write_text('{"photo_id": null, "user_id": "ana", "tags": ["sea"]}\n')
        for date, rows in (("2024-06-01", photos[:boundary]), ("2024-06-02", photos[boundary:])):
            (dumps / date).mkdir()
            write(rows, dumps / date)
            arguments = ["refresh", str(dumps), "--work", str(work), "--set", "gate.max_bad=0"]
            subprocess.run([sys.executable, "-m", "tagspark", *arguments], capture_output=True, check=False)
            seconds.append(json.loads(max(work.glob("runs/*.json")).read_text())["seconds"]["ingest"])
    return {"first_seconds": seconds[0], "delta_seconds": seconds[1]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--baseline", type=Path, help="the other release's tagspark executable")
    mode.add_argument("--deltas", action="store_true", help="time a nightly delta against a first run")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default=",".join(FORMATS))
    options = parser.parse_args()
    if unknown := set(options.only.split(",")) - FORMATS.keys():
        parser.error(f"--only takes {', '.join(FORMATS)}, not {', '.join(unknown)}")
    photos = generate_photos(options.rows, options.seed)
    environment = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    for name in options.only.split(","):
        write, share = FORMATS[name]
        if options.deltas:
            print(json.dumps({"format": name} | measure_deltas(photos[: int(share * options.rows)], write)))
            continue
        with tempfile.TemporaryDirectory() as directory:
            write(photos[: int(share * options.rows)], Path(directory))
            baseline = measure_ingest([str(options.baseline.absolute())], Path(directory), environment)
            own_path = {"PYTHONPATH": str(Path(__file__).parents[1])}
            current = measure_ingest(
                [sys.executable, "-m", "tagspark"], Path(directory), environment | own_path
            )
        if baseline.pop("kept") != current.pop("kept"):
            raise AssertionError(f"the two releases kept different numbers of photos from {name}")
        result = {f"baseline_{key}": value for key, value in baseline.items()} | current
        result["speedup"] = baseline["seconds"] / current["seconds"]
        row = {"format": name, "rows": int(share * options.rows)} | {
            key: round(result[key], 2) for key in result
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
