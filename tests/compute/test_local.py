"""The local cluster, and how jobs use any cluster."""

import os
import shutil
import textwrap
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import distributed
import numpy as np
import psutil
import pytest

import distclass
from distclass.compute import clusters
from distclass.compute.clusters import local_client
from distclass.compute.plan import Budget
from distclass.compute.watchdog import in_background
from distclass.compute.workspace import Workspace
from distclass.store.cache import cache
from tests.compute.nodes import where
from tests.compute.traps import lengthen
from tests.samples import QUICK, blobs, cases, read, run_python

SCRIPT = """
import distclass
from sklearn.datasets import load_iris
X, y = load_iris(return_X_y=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("member", ["knn", "svm", "nb", "bn", "c45", "gbm"])
def test_each_members_tasks_run_on_both_workers(member, two_workers, tmp_path, monkeypatch):
    X, y = blobs(*{"nb": (240_000, 40), "bn": (240_000, 40), "gbm": (4000, 8)}.get(member, (2400, 8)))
    work = {"knn": "knn-search", "svm": "svm-grid", "nb": "nb-moments", "bn": "bn-encode", "c45": "c45-fold"}
    work["gbm"] = "gbm-fold"
    lengthen(monkeypatch, tmp_path / "started", work[member])
    with distributed.get_task_stream(two_workers) as stream:
        distclass.train(X.astype(np.float32), tmp_path / "model", y=y, members=member, client=two_workers)
    workers = defaultdict(set)
    for task in stream.data:
        workers[task["key"][0].rpartition("-")[0]].add(task["worker"])
    assert len(workers[work[member]]) == 2


@pytest.mark.slow
def test_a_model_replaced_at_the_same_path_is_used_at_once(two_workers, tmp_path):
    X, y = blobs(60, classes=2, spread=9)
    for labels in (y, 1 - y):
        how = {"client": two_workers, "overwrite": True}
        distclass.ingest(X, tmp_path / "store", y=labels, **how)
        distclass.train(tmp_path / "store", tmp_path / "model", members="knn,nb", **how)
        distclass.predict(tmp_path / "model", tmp_path / "store", tmp_path / "out", **how)
        assert list(read(tmp_path / "out")["label"]) == list(labels)


@pytest.mark.slow
def test_a_thousand_blocks_with_a_50_mb_model_make_no_large_graph(client, tmp_path):
    X, y = blobs(26_000, 256)
    distclass.train(X, tmp_path / "model", y=y, members="knn", settings={"tune_rows": 200}, client=client)
    assert sum(path.stat().st_size for path in (tmp_path / "model").rglob("c.*")) > 50e6
    with warnings.catch_warnings(action="error", category=UserWarning):
        distclass.predict(
            tmp_path / "model", X[:1000], tmp_path / "out", settings={"chunk_rows": 1}, client=client
        )
    assert len(list((tmp_path / "out").glob("part-*"))) == 1000


def test_the_current_client_is_used_and_a_private_one_is_closed_again(client, tmp_path, monkeypatch):
    monkeypatch.setattr("distclass.compute.plan._SMALL_JOB_SECONDS", 0)
    X, y = blobs()
    with client.as_current(), distributed.get_task_stream(client) as stream:
        distclass.train(X, tmp_path / "shared", y=y, members="nb")
    assert any(task["key"][0].startswith("nb-") for task in stream.data)
    listening = listening_sockets()
    distclass.train(X, tmp_path / "private", y=y, members="nb")
    assert listening_sockets() <= listening
    with pytest.raises(ValueError, match="No clients found"):
        distributed.Client.current()


def test_only_a_small_job_that_asks_for_no_cluster_starts_none_and_its_results_are_the_same(
    tmp_path, monkeypatch
):
    started, start = [], clusters._start
    monkeypatch.setattr(clusters, "_start", lambda *how: started.append(how) or start(*how))
    (X, y), results = blobs(), []
    for name, how in {"small": {}, "asked": {"threads": 1}}.items():
        distclass.train(X, tmp_path / name, y=y, **QUICK, **how)
        distclass.predict(tmp_path / name, X, tmp_path / f"{name}-out", **how)
        assert len(started) == 2 * len(how)
        results.append(read(tmp_path / f"{name}-out"))
    assert results[0].equals(results[1])
    with Workspace(tmp_path / "long", {}) as workspace:
        assert [*workspace.map("abs", abs, [-1, -2], seconds=1), len(started)] == [1, 2, 2]
        assert [*workspace.map("abs", abs, [-3], seconds=60), len(started)] == [3, 3]
        assert all(map(str.isascii, workspace.map("where", where, [0], seconds=0))) and len(started) == 3


def test_no_small_job_starts_a_cluster(tmp_path, monkeypatch, no_report):
    monkeypatch.setattr(distributed.Scheduler, "__init__", None)
    monkeypatch.chdir(tmp_path)
    cases().to_parquet("cases.parquet")
    distclass.ingest("cases.parquet", "store")
    distclass.ingest("store", "some", where="label=benign")
    distclass.evaluate("store", "report", members="nb", folds=2, outer_folds=2)
    Path("job.toml").write_text(
        "[train]\ndata = 'store'\nmodel = 'model'\nmembers = 'nb'\n"
        "[predict]\nmodel = 'model'\ndata = 'store'\noutput = 'scores'\n"
    )
    assert [distclass.run("job.toml")["scored"] for _ in range(2)] == [90, 0]
    assert len(distclass.load_model("model").predict_proba("cases.parquet")) == 90


def listening_sockets():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = (each for process in processes if process.is_running() for each in process.net_connections())
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def test_every_listening_socket_is_on_loopback(client, two_workers):
    addresses = listening_sockets()
    assert len(addresses) >= 7  # two schedulers, three workers and two nannies at the least
    assert {address.ip for address in addresses} == {"127.0.0.1"}


def test_another_local_user_is_kept_out(client):
    with pytest.raises(OSError, match="TLS certificate does not match"):
        distributed.Client(
            client.scheduler.address,
            security=distributed.Security.temporary(),
            timeout=0.5,
            set_as_default=False,
        )


@pytest.mark.slow
def test_a_script_without_a_main_guard_fails_with_the_cure(tmp_path):
    (tmp_path / "script.py").write_text(
        SCRIPT + "distclass.train(X, 'model', y=y, members='nb', workers=1)\n"
    )
    done = run_python("script.py", cwd=tmp_path)
    assert done.returncode == 1
    assert '__name__ == "__main__"' in done.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


@pytest.mark.slow
def test_four_threads_run_every_kernel_on_numbas_fragile_threading_layer(tmp_path):
    script = SCRIPT + "print(distclass.train(X, 'model', y=y, threads=4)['cv_accuracy'])"
    done = run_python("-c", script, cwd=tmp_path, env=os.environ | {"NUMBA_THREADING_LAYER": "workqueue"})
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.9


@pytest.mark.slow
def test_an_install_with_nowhere_to_cache_runs(tmp_path):
    # Root can write to any folder, so a file stands wherever numba would make one.
    package = shutil.copytree(
        Path(distclass.__file__).parent, tmp_path / "distclass", ignore=lambda *_: ["__pycache__"]
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": "/dev/null", "PYTHONPATH": str(tmp_path)}
    script = SCRIPT + textwrap.dedent("""
        from distclass.kernels.moments import accumulate
        print(distclass.train(X, 'model', y=y, members='nb')['rows'], distclass.__file__, accumulate.stats.cache_path)
    """)
    done = run_python("-c", script, cwd=tmp_path, env=environment)
    assert done.stdout.split() == ["150", str(package / "__init__.py"), "None"], done.stderr


@pytest.mark.slow
def test_knn_on_more_than_a_workers_memory_finishes_and_the_svm_says_what_it_needs(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((200_000, 1000), np.float32), np.arange(200_000) % 2  # 800 MB
    distclass.ingest(X, tmp_path / "store", y=y)
    settings = {"tune_rows": 200, "knn.k": 1, "knn.metric": "euclidean"}
    with local_client(workers=1, threads=1, memory_limit="750MB") as small:
        workers = set(small.nthreads())
        with pytest.raises(
            distclass.InputError, match=r"16,666 rows needs 318 MB in one task.*795 MB a thread.*svm.max_rows"
        ):
            distclass.train(
                tmp_path / "store",
                tmp_path / "model",
                members="svm",
                settings={"tune_rows": 200},
                client=small,
            )
        distclass.train(
            tmp_path / "store",
            tmp_path / "model",
            members="knn",
            nearest=True,
            settings=settings,
            client=small,
        )
        distclass.predict(tmp_path / "model", X[::9999], tmp_path / "out", client=small)
        assert set(small.nthreads()) == workers
    assert [nearest[0] for nearest in read(tmp_path / "out")["nearest"]] == list(range(0, 200_000, 9999))
    shutil.rmtree(tmp_path)


def test_a_small_job_needs_no_thread_of_its_callers_pool_and_keeps_as_much_of_a_model(tmp_path):
    X, y = blobs()
    cache.limit = 0
    job = dask.delayed(partial(distclass.train, X, tmp_path / "model", y=y, members="nb"))()
    with dask.config.set(pool=(pool := ThreadPoolExecutor(1))):
        assert in_background(job.compute, scheduler="threads").result(60)["rows"] == 120
    pool.shutdown()
    assert cache.limit == Budget().cache_memory


@pytest.mark.slow
@pytest.mark.parametrize("items", ["1", "9"])
def test_a_job_that_only_seemed_small_ends_at_ctrl_c(items):
    script = """
import os, signal, sys, time
from distclass.compute.workspace import Workspace

signal.signal(signal.SIGINT, signal.default_int_handler)
stuck = lambda _: (os.kill(os.getpid(), signal.SIGINT), time.sleep(600))
with Workspace("out", {}) as workspace:
    list(workspace.map("stuck", stuck, range(int(sys.argv[1]))))
"""
    assert "KeyboardInterrupt" in run_python("-c", script, items, timeout=60).stderr
