"""Keeps NumPy's BLAS to one thread. Our products are small, and on a busy machine its threads mostly wait."""

import functools
import threading
from contextlib import ExitStack

from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """While any worker works. Each has a core of its own, on which NumPy's spare threads would only spin."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limit = ExitStack()

    @functools.cached_property
    def libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit.enter_context(self.libraries.limit(limits=1, user_api="blas"))
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.close()


one_blas_thread = _OneBlasThread()
