"""PageRank of a random web, by power iteration.

A task multiplies by the sparse matrix of links: with cuSPARSE on CUDA, and with SciPy anywhere
else. A kernel does the rest. On CUDA only one number comes back from the GPU at each step.

    TRIGA_DEVICES=cuda python examples/pagerank_sparse.py   # needs nvidia-cusparse
"""

import functools

import numpy as np
import scipy.sparse

import triga as tg

DAMPING = 0.85
ONE, ZERO = np.array(1.0), np.array(0.0)  # cuSPARSE takes its scalars by address


@tg.task
def spmv(y: tg.Out, values: tg.In, columns: tg.In, starts: tg.In, x: tg.In, work: tg.Out):
    """y = A x, for A in compressed rows. `work` is scratch memory, which the runtime provides."""
    y[...] = scipy.sparse.csr_array((values, columns, starts), shape=(y.size, x.size)) @ x


@spmv.variant("cuda")
def _(y, values, columns, starts, x, work):
    from nvmath import CudaDataType
    from nvmath.bindings import cusparse

    real, index = CudaDataType.CUDA_R_64F, cusparse.IndexType.INDEX_32I
    pointers = starts.pointer, columns.pointer, values.pointer
    # The runtime may move an array between two tasks, so describe them all afresh.
    a = cusparse.create_csr(
        y.size, x.size, values.size, *pointers, index, index, cusparse.IndexBase.ZERO, real
    )
    source, target = (cusparse.create_dn_vec(v.size, v.pointer, real) for v in (x, y))
    try:
        product = cusparse.Operation.NON_TRANSPOSE, ONE.ctypes.data, a, source, ZERO.ctypes.data
        arguments = cusparse_handle(tg.stream()), *product, target, real, cusparse.SpMVAlg.DEFAULT
        if (needed := cusparse.sp_mv_buffer_size(*arguments)) > work.size:
            raise MemoryError(f"cuSPARSE needs {needed} bytes of workspace, not {work.size}")
        cusparse.sp_mv(*arguments, work.pointer)
    finally:
        cusparse.destroy_sp_mat(a)
        cusparse.destroy_dn_vec(source)
        cusparse.destroy_dn_vec(target)


@functools.cache
def cusparse_handle(stream):
    from nvmath.bindings import cusparse

    handle = cusparse.create()
    cusparse.set_stream(handle, stream)
    return handle


@tg.kernel
def damp(rank, followed):
    change = 0.0
    for i in tg.parallel(rank.size):
        new = DAMPING * followed[i] + (1 - DAMPING) / rank.size
        change += abs(new - rank[i])
        rank[i] = new
    return change


def random_web(pages, links_each=8):
    """Element (i, j) is the chance of going from page j to page i. Early pages are popular."""
    sources = np.repeat(np.arange(pages, dtype=np.int32), links_each)
    targets = (pages * np.random.default_rng(0).random(sources.size) ** 2).astype(np.int32)
    chances = np.full(sources.size, 1 / links_each)
    return scipy.sparse.csr_array((chances, (targets, sources)), shape=(pages, pages))


def pagerank(web, tolerance=1e-12):
    pages = web.shape[0]
    links = tg.array(web.data), tg.array(web.indices, np.int32), tg.array(web.indptr, np.int32)
    rank, followed = tg.full(pages, 1 / pages), tg.empty(pages)
    work = tg.empty(web.nnz + pages + 65_536, np.uint8)
    while True:
        spmv(followed, *links, rank, work)
        if damp(rank, followed) < tolerance:
            return rank.numpy()


if __name__ == "__main__":
    rank = pagerank(random_web(1_000_000))
    for page in np.argsort(-rank)[:5]:
        print(f"page {page}: {rank[page]:.3e}")
