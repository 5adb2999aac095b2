"""Start or join a Dask cluster. Nothing of Dask is imported unless one is asked for."""

import atexit
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from ..errors import InputError, first_line
from ..progress import say
from ..store import digest

_CONNECT_SECONDS = 5
_CREDENTIALS = ("tls_ca_file", "tls_client_cert", "tls_client_key")


def extra(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            "Workers need Dask, which is an extra. In the checkout, run: pip install '.[cluster]'"
        ) from None


@contextmanager
def local_cluster(workers: int) -> Iterator[str]:
    """Start workers that share this machine's cores, and yield their scheduler's address.

    Whoever reaches a scheduler can run code on its workers, so it takes only clients with a key that is made here.
    """
    distributed, dask = extra("distributed"), extra("dask")
    extra("cryptography")
    import torch

    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, torch.get_num_threads() // workers)))
    security = distributed.Security.temporary()
    settings = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(threads),  # or Dask gives each worker, and us, one thread
        **{f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")},  # these ask for no key
    }
    with (
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=security,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # it cannot spill a model, and would pause or kill the worker instead
            silence_logs=logging.CRITICAL,
            env=threads,
        ) as cluster,
    ):
        # In the environment, which our kernels inherit and other users cannot read.
        variable = _key_variable(cluster.scheduler_address)
        os.environ[variable] = json.dumps({name: getattr(security, name) for name in _CREDENTIALS})
        try:
            yield cluster.scheduler_address
        finally:
            del os.environ[variable]


def _key_variable(address: str) -> str:
    return f"REPETITION_LAB_KEY_{digest(address.encode()).upper()}"


@cache
def lasting_cluster(workers: int) -> str:
    """Start a cluster that lasts as long as this kernel, so that its workers keep their model between cells."""
    stack = ExitStack()
    address = stack.enter_context(local_cluster(workers))
    atexit.register(stack.close)
    return address


def connect(address: str) -> Any:
    distributed = extra("distributed")
    # For a cluster that we did not start, Dask takes the key from its own configuration.
    security = distributed.Security(**json.loads(os.environ.get(_key_variable(address), "{}")))
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security)
    except (OSError, ValueError, TypeError) as error:  # the last is Dask's for a TLS address with no key
        raise InputError(
            f"No Dask scheduler answers at {address} ({first_line(error)}). Check the address, such as "
            "tls://node1:8786, that the scheduler is running, and that Dask is configured with its key."
        ) from error


def spread(address: str, task: Callable[..., Any], shared: bytes, parts: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each part's place and `task(shared, part)`, as they finish. Dask reruns what a lost worker had."""
    distributed, dask = extra("distributed"), extra("dask")

    with connect(address) as client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"}):
        if not client.nthreads():
            say(f"  Waiting for a worker to join {address}")
        # As a task, which the scheduler keeps: scattered data would be lost with its worker.
        common = client.submit(bytes, shared, pure=False)
        places = {client.submit(task, common, part, pure=False): place for place, part in enumerate(parts)}
        try:
            for future in distributed.as_completed(list(places), loop=client.loop):
                yield places.pop(future), future.result()
        except distributed.KilledWorker as error:
            raise InputError(
                "Several workers died on the same shard, most often for lack of memory. Run again to resume, "
                "with fewer workers or a lower --shard-size."
            ) from error
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise InputError(f"The scheduler at {address} was lost. The same command resumes the run.") from error
