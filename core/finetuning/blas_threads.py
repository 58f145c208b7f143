"""Limiting BLAS to one thread, for fits on small matrices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """NumPy and SciPy each have a BLAS thread pool, and the two contend for cores in an L-BFGS loop."""
    with threadpool_limits(limits=1, user_api="blas"):
        yield
