"""Measure `tagspark serve` over loopback, and print each result as a line of JSON.

The load comes from this process, so one core must be free for it. The baseline is the same server with a
constant in place of each query's result. Linux only.
"""

import gc
import json
import multiprocessing
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import psutil
import pyarrow.dataset as ds
lazy from fastapi import FastAPI

from benchmarks.timing import Results
from tagspark import Suggester
from tagspark.scoring.query import CONTEXT_FIELDS
from tagspark.server import launch
from tagspark.server.service import ServerOptions, Service
from tagspark.storage.workspace import Workspace
lazy from tagspark.server.app import create_app

_QUERY_COUNT = 2000
_CONNECTIONS_PER_WORKER = 8
_MEMORY_WORKER_COUNT = 3


class Server(NamedTuple):
    address: tuple[str, int]
    supervisor: psutil.Process

    def list_workers(self) -> list[psutil.Process]:
        return [child for child in self.supervisor.children() if "--multiprocessing-fork" in child.cmdline()]


def sample_queries(workspace: Workspace, system: str) -> list[dict[str, Any]]:
    """Return arguments of `suggest`: a uniformly sampled user, with two tags and the context of a photo."""
    photos, random = (
        ds.dataset(Path(workspace.require("photos").directory, "photos")),
        np.random.default_rng(7),
    )
    user_indices = photos.to_table(["user_id"])["user_id"].combine_chunks().dictionary_encode().indices
    weights = 1 / np.bincount(user_indices)[user_indices]
    row_indices = random.choice(len(weights), _QUERY_COUNT, p=weights / weights.sum())
    context_fields = [name for name in CONTEXT_FIELDS if name in photos.schema.names]
    return [
        {"user": photo["user_id"], "tags": random.permutation(photo["tags"])[:2].tolist(), "system": system}
        | {name: photo[name] for name in context_fields if photo[name] is not None}
        for photo in photos.take(row_indices, columns=["user_id", "tags", *context_fields]).to_pylist()
    ]


def encode_request(query: dict[str, Any], token: str) -> bytes:
    body = json.dumps(query, default=str)
    headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
    return f"POST /v1/suggest HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def create_constant_app(options: ServerOptions, query: dict[str, Any]) -> FastAPI:
    service = Service(options)
    suggestions = service.suggester.suggest(**query)
    service.suggest = lambda **_: suggestions  # type: ignore[method-assign, assignment]
    return create_app(service, options.token)


@contextmanager
def start_server(app_factory: Callable[[], FastAPI], worker_count: int) -> Iterator[Server]:
    """Yield once every worker has opened the model."""
    with launch.open_listener("127.0.0.1", 0) as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=_run_supervisor, args=(listener, worker_count, app_factory)
        )
        process.start()
        server = Server(listener.getsockname(), psutil.Process(process.pid))
    try:
        while sum(map(_has_opened_store, server.list_workers())) < worker_count:
            time.sleep(0.1)
            if not process.is_alive():
                raise click.ClickException("the server did not start")
        yield server
    finally:
        process.terminate()
        process.join()


def send_requests(
    server: Server, requests: Sequence[bytes], seconds: float, rate: float | None = None
) -> np.ndarray:
    """Return each request's latency in seconds. Fails on any status but 200.

    Without `rate`, each connection sends its next request as soon as it has a response. With it, requests
    are scheduled at even intervals, and latency counts from the scheduled time, so it includes any backlog.
    """

    def run_connection(_: int) -> list[float]:
        latencies = []
        # http.client costs about as much as the baseline server, and would limit its rate.
        with socket.create_connection(server.address) as connection, connection.makefile("rb") as reader:
            for index in indices:
                send_time = start_time + index / rate if rate else time.perf_counter()
                if send_time > start_time + seconds:
                    break
                time.sleep(max(0, send_time - time.perf_counter()))
                connection.sendall(requests[index % len(requests)])
                head = b"".join(iter(reader.readline, b"\r\n")) if reader.peek() else b"no response"
                if not head.startswith(b"HTTP/1.1 200"):
                    raise click.ClickException(f"a request failed: {head!r}")
                reader.read(int(head.partition(b"content-length: ")[2].split()[0]))
                latencies.append(time.perf_counter() - send_time)
        return latencies

    connection_count = _CONNECTIONS_PER_WORKER * len(server.list_workers())
    indices, start_time = count(), time.perf_counter()
    with ThreadPoolExecutor(connection_count) as executor:
        return np.concatenate(list(executor.map(run_connection, range(connection_count))))


def measure_throughput(server: Server, requests: Sequence[bytes], seconds: float) -> dict[str, float]:
    def get_cpu_seconds() -> np.ndarray:
        server_seconds = sum(sum(worker.cpu_times()[:2]) for worker in server.list_workers())
        return np.array([server_seconds, time.process_time()])

    send_requests(server, requests, seconds / 4)  # warm-up
    start_cpu_seconds, start_time = get_cpu_seconds(), time.perf_counter()
    request_count = len(send_requests(server, requests, seconds))
    server_ms, client_ms = (get_cpu_seconds() - start_cpu_seconds) * 1000 / request_count
    return {
        "requests_per_second": request_count / (time.perf_counter() - start_time),
        "server_cpu_ms": server_ms,
        "client_cpu_ms": client_ms,
    }


def measure_memory(server: Server, model_directory: Path) -> dict[str, float]:
    """The workers share the model if its proportional set size (PSS), summed over them, is one copy."""
    workers = server.list_workers()
    mappings = [
        each
        for worker in workers
        for each in worker.memory_maps()
        if Path(each.path).parent == model_directory
    ]
    return {
        "workers": len(workers),
        "model_files_mb": sum(path.stat().st_size for path in model_directory.iterdir()) / 1e6,
        "model_rss_sum_mb": sum(each.rss for each in mappings) / 1e6,
        "model_pss_sum_mb": sum(each.pss for each in mappings) / 1e6,
        "private_mb_per_worker": max(worker.memory_full_info().uss for worker in workers) / 1e6,
    }


def measure_server(work_directory: Path, system: str, worker_count: int, seconds: float) -> Results:
    workspace = Workspace.open(work_directory)
    # With no expiry, the benchmark erases no saved photo.
    options = ServerOptions(workspace.root, {}, expiry_seconds=np.inf, token=launch.get_token())
    queries = sample_queries(workspace, system)
    requests = [encode_request(query, options.token) for query in queries]
    app_factory = partial(launch.create_worker_app, options)

    launch.check_work_directory(options)
    gc.collect()  # unmaps the model
    with start_server(partial(create_constant_app, options, queries[0]), worker_count) as server:
        baseline = measure_throughput(server, requests, seconds)
    yield {"task": "constant reply", **baseline}

    with start_server(app_factory, worker_count) as server:
        throughput = measure_throughput(server, requests, seconds)
        rate = throughput["requests_per_second"]
        yield {"task": system, **throughput, "rate_ratio": rate / baseline["requests_per_second"]}
        median_ms, p99_ms = np.percentile(send_requests(server, requests, seconds, rate / 2), [50, 99]) * 1000
        yield {
            "task": f"{system}, half load",
            "median_ms": median_ms,
            "p99_ms": p99_ms,
            "p99_ratio": p99_ms / median_ms,
        }

    with start_server(app_factory, _MEMORY_WORKER_COUNT) as server:
        send_requests(server, requests, seconds / 2)
        yield {"task": "memory", **measure_memory(server, Path(workspace.require("model").directory))}

    # Last, since a mapping in this process would take its share of the PSS.
    suggester = Suggester.open(work_directory)
    _time_queries(suggester, queries)  # warm-up
    yield {"task": f"{system}, without HTTP", "cpu_ms": _time_queries(suggester, queries)}


def _run_supervisor(*arguments: Any) -> None:
    sys.stdin = None  # uvicorn would reopen this process's descriptor in workers, which do not inherit it
    launch.run_workers(*arguments)


def _time_queries(suggester: Suggester, queries: Sequence[dict[str, Any]]) -> float:
    """Return the mean CPU milliseconds of a query."""
    start_seconds = time.process_time()
    for query in queries:
        suggester.suggest(**query)
    return (time.process_time() - start_seconds) * 1000 / len(queries)


def _has_opened_store(worker: psutil.Process) -> bool:
    return any(file.path.endswith(".sqlite") for file in worker.open_files())


@click.command(help=__doc__)
@click.option(
    "--work",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    required=True,
    help="A work directory with photos and a model.",
)
@click.option("--system", default="ranked", show_default=True)
@click.option("--workers", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--seconds", default=10.0, show_default=True, help="The duration of each measurement.")
def main(work: Path, system: str, workers: int, seconds: float) -> None:
    for result in measure_server(work, system, workers, seconds):
        rounded = {
            key: round(value, 3) if isinstance(value, float) else value for key, value in result.items()
        }
        click.echo(json.dumps(rounded))


if __name__ == "__main__":
    main()
