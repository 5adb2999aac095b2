import os
import shutil
import socket
import ssl
import sys
from contextlib import nullcontext

import distributed
import httpx
import pandas as pd
import psutil
import pytest
from helpers import assert_same_tables, run_here

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.runs.cluster import connect


def test_two_local_workers_on_loopback_give_the_tables_of_one_process(scheduler, smoke_run, tmp_path, monkeypatch):
    rl.open_run({"profile": "smoke", "out": tmp_path}).save("mine", pd.DataFrame())
    shutil.copytree(smoke_run[0] / "shards", tmp_path / "shards")
    # The workers compute a shard of each stage, and train a toy model from its start.
    removed = [path for stage in tmp_path.glob("shards/*") for path in sorted(stage.glob("*.parquet"))[-1:]]
    for path in [*removed, *tmp_path.glob("shards/toy/*.safetensors")]:
        path.unlink()
    sections = ["02_confidence", "04_top_p", "05_ablation", "05_remedies", "07_toy_training"]
    started = {2: nullcontext(scheduler)}  # two workers are running already
    monkeypatch.setattr("replication_lib.runs.execution.local_cluster", started.pop)
    run_here(tmp_path, "--workers", "2", "--only", *sections)
    assert not started
    assert assert_same_tables(tmp_path, smoke_run[0], but=["mine"]) > 30
    assert sum(path.exists() for path in removed) > len(sections)
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for member in family if member.status() != psutil.STATUS_ZOMBIE for one in member.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_client_without_the_key_is_refused_and_no_page_is_served(scheduler):
    with connect(scheduler) as client:
        assert client.submit(abs, -1).result() == 1
        port = client.scheduler_info()["services"]["dashboard"]
    own = distributed.Security.temporary()
    keyless = ssl.create_default_context()
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    for address, security in [(scheduler.replace("tls:", "tcp:"), None), (scheduler, own)]:
        with pytest.raises(OSError):
            distributed.Client(address, timeout=0.5, security=security, set_as_default=False)
    place = ("127.0.0.1", int(scheduler.rpartition(":")[2]))
    with pytest.raises(OSError), keyless.wrap_socket(socket.create_connection(place, timeout=5)) as anyone:
        anyone.recv(1)  # a client that does not care who the scheduler is gets no greeting either
    assert httpx.get(f"http://127.0.0.1:{port}/json/identity.json", trust_env=False).status_code == 404


def test_a_worker_killed_in_a_shard_changes_nothing_and_each_loads_the_model_once(scheduler, tmp_path):
    options = {"profile": "smoke", "prompts": 6, "shard_size": 1, "max_new_tokens": 20}
    run, died = rl.open_run(options | {"out": tmp_path / "a", "scheduler": scheduler}), tmp_path / "died"

    def compute(model, part):
        loops = rl.generate(model, part.prompt, max_new_tokens=20)
        if part.index[0] == 2 and not died.exists():
            died.touch()
            psutil.Process().kill()
        return loops.assign(worker=os.getpid(), model=id(model))

    shards = run.stage(compute, pd.DataFrame({"prompt": run.prompts}))
    alone = rl.open_run(options | {"out": tmp_path / "b"}).loops()
    assert died.exists()
    assert list(shards.generated_ids) == list(run.loops().generated_ids) == list(alone.generated_ids)
    assert (shards.groupby("worker").model.nunique() == 1).all()
    assert os.getpid() not in set(shards.worker)
    assert "model" not in vars(run)


def test_a_worker_that_sees_another_corpus_is_refused(scheduler, tmp_path):
    corpus = tmp_path / "texts.txt"
    corpus.write_text("cat cat")
    run = rl.open_run({"profile": "smoke", "corpus": str(corpus), "out": tmp_path / "run", "scheduler": scheduler})
    corpus.write_text("dog dog")
    with pytest.raises(rl.InputError, match="differs from this machine in its corpus"):
        run.loops()


def test_an_unreachable_scheduler_is_named_before_any_work(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("replication_lib.runs.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening.getsockname()[1]}"
        assert main(["run", "--out", str(tmp_path / "run"), "--scheduler", address]) == 1
    assert f"No Dask scheduler answers at {address}" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_without_dask_a_run_works_and_workers_name_the_extra(tmp_path, monkeypatch):
    for name in ("dask", distributed.__name__, "cloudpickle"):
        monkeypatch.setitem(sys.modules, name, None)
    options = {"profile": "smoke", "prompts": 1, "max_new_tokens": 2, "out": tmp_path}
    assert len(rl.open_run(options).loops()) == 1
    with pytest.raises(rl.InputError, match=r"\[cluster\]"):
        rl.open_run(options | {"workers": 2, "seed": 1}).loops()
