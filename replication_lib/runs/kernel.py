"""Execute notebooks under papermill, in this environment's Python."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from ..errors import InputError
from .notebook_files import is_shipped, read_notebook

_FORGET = """
get_ipython().reset(new_session=True)
__import__("gc").collect()
__import__("importlib").import_module("replication_lib.models.memory").return_freed_memory()
"""


class _OwnKernel(AsyncKernelManager):
    """Ignores installed kernels, one of which may be called python3 and be another Python."""

    def __init__(self) -> None:
        super().__init__(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if zmq.has("curve"):  # other users of a shared machine could otherwise read the kernel's traffic
            self.transport_encryption = "auto"


class Kernel:
    """Our own notebooks share a process, and so import torch once. Any other could leave anything behind."""

    def __init__(self) -> None:
        self._manager: _OwnKernel | None = None

    def execute(self, path: Path, parameters: dict[str, Any]) -> NotebookNode:
        os.environ["PLOTLY_RENDERER"] = "plotly_mimetype"  # figures as data, without a copy of plotly.js each
        logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of each setting that a notebook does not list
        shared = is_shipped(path)
        if not shared:
            self.close()
        try:
            if self._manager:
                self._run(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(_FORGET)]), {})
            return self._run(read_notebook(path), parameters)
        except papermill.PapermillExecutionError as error:
            if error.ename in ("InputError", "OutOfOrder"):
                raise InputError(error.evalue) from None
            trace = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
            raise (RuntimeError if shared else InputError)(f"{path.stem} failed.\n{trace}") from None
        except DeadKernelError:
            raise InputError(
                f"The kernel of {path.stem} died, most often for lack of memory. "
                "Run again to resume; if it dies again, lower --shard-size or choose a smaller model."
            ) from None
        finally:
            if not shared:
                self.close()

    def close(self) -> None:
        if self._manager and self._manager.has_kernel:
            with suppress(RuntimeError):  # it has died already
                run_sync(self._manager.shutdown_kernel)(now=True)  # a graceful end prints a traceback after Ctrl-C
        self._manager = None

    def _run(self, notebook: NotebookNode, parameters: dict[str, Any]) -> NotebookNode:
        self._manager = self._manager or _OwnKernel()
        # No output path: papermill's own saves are not atomic.
        return papermill.execute_notebook(
            notebook, None, parameters, kernel_name="python3", language="python", km=self._manager, progress_bar=False
        )
