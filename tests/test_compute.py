import sys
import threading
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from s4hci import InputError
from s4hci.compute import Sparse, current, each, to_device, to_host, using


@pytest.mark.parametrize("threads", [1, 2, 9])
def test_results_keep_their_order_and_progress_is_reported(threads):
    heard = []
    with using(threads, progress=lambda *step: heard.append(step)):
        assert each(lambda n: n * n, iter(range(4)), "Squaring") == [0, 1, 4, 9]
        assert each(abs, [-1, 2]) == [1, 2]
        assert each(abs, [], "Nothing") == []
    assert heard == [("Squaring", done, 4) for done in (1, 2, 3, 4)]


def test_items_run_side_by_side_and_nested_work_stays_on_its_thread():
    both = threading.Barrier(2, timeout=30)

    def work(_):
        both.wait()
        return set(each(lambda _: threading.get_ident(), range(5)))

    with using(threads=2):
        first, second = each(work, range(2))
    assert len(first) == len(second) == 1
    assert first != second


@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_reaches_the_caller_and_the_resources_are_restored(threads):
    before = current()
    with pytest.raises(ZeroDivisionError), using(threads, progress=print):
        each(lambda n: 1 / n, [1, 0, 2])
    assert current() == before


def test_what_is_not_given_is_inherited():
    with using(threads=3, device=strict), using(progress=print):
        assert (current().threads, current().xp) == (3, strict)
        with using(device="cpu"):
            assert (current().xp, current().progress) == (np, print)


def test_blas_gets_one_thread_inside_and_its_own_number_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before = counts()
        with using():
            assert counts() == {1}
        assert counts() == before


def test_arrays_go_to_another_library_and_back():
    matrix, columns = sparse.random(5, 7, 0.5, "csr", random_state=0), np.arange(14.0).reshape(7, 2)
    with using(device=strict):
        product = Sparse(matrix)(to_device(columns))
    assert product.__array_namespace__() is strict
    np.testing.assert_allclose(to_host(product), matrix.toarray() @ columns)


def test_read_only_arrays_reach_the_host():
    assert to_host(np.broadcast_to(2.0, 3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"threads": 0}, "1 or more"), ({"device": "tpu"}, "unknown"), ({"device": "cuda"}, "not available")],
)
def test_impossible_resources_are_refused(settings, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=words), using(**settings):
        pass


def test_a_gpu_that_cannot_multiply_is_refused(monkeypatch):
    def ones(*_):
        raise OSError("libcublas.so.12: cannot open shared object file")

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ones=ones))
    with pytest.raises(InputError, match=r"libcublas.*extra 'gpu'"), using(device="cuda"):
        pass
