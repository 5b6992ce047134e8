"""Compiled code, kept between runs. JAX's own cache would change the settings of the caller's whole process."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jaxlib
import platformdirs
from jax.experimental import serialize_executable
from jax.experimental.scheduling_groups import xla_metadata_call
from jaxlib import xla_client
from llvmlite.binding import get_host_cpu_features

_MOST_FILES = 500
_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_multi_thread_eigen": False}
_ONE_KERNEL_OPTIONS = _OPTIONS | {
    "xla_cpu_experimental_ynn_fusion_type": "",  # That library's kernels cannot be part of another.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",  # Its sums in stages are not vectorised.
}
# XLA cannot put these into one kernel with others.
_SEPARATE_OPERATIONS = re.compile(r"stablehlo\.(custom_call|scatter|sort|fft|convolution|cholesky|triangular_solve)")


def compile_once(function: Callable[..., object], arguments: Sequence[Any], is_small: bool) -> Callable[..., Any]:
    """The key is the whole program as the compiler gets it, with its constants, so no entry can be stale.

    A small program becomes one kernel, if it can. Otherwise XLA schedules each of its hundreds of operations on a pool
    of threads, which takes longer than they do.
    """
    device = _device()
    as_one_kernel = xla_metadata_call(xla_cpu_small_call="true", inlineable="false")
    lowered = _lowered(as_one_kernel(function) if is_small else function, arguments)
    program = lowered.as_text()
    setting = [jaxlib.__version__, get_host_cpu_features().flatten(), os.environ.get("XLA_FLAGS"), _ONE_KERNEL_OPTIONS]
    file = _folder() / hashlib.sha256(f"{setting}{program}".encode()).hexdigest()
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        code, inputs, outputs = pickle.loads(file.read_bytes())
        loaded: Callable[..., Any] = serialize_executable.deserialize_and_load(
            code, inputs, outputs, device.client, [device]
        )
        return loaded
    if not is_small:
        compiled = lowered.compile(_OPTIONS)
    elif _SEPARATE_OPERATIONS.search(program):
        compiled = _lowered(function, arguments).compile(_OPTIONS)
    else:
        compiled = lowered.compile(_ONE_KERNEL_OPTIONS)
    if "python_cpu_callback" not in program:  # Such as jax.debug.print, which lives only in this process.
        with contextlib.suppress(OSError):
            _store(file, pickle.dumps(serialize_executable.serialize(compiled)))
    return compiled


def _lowered(function: Callable[..., object], arguments: Sequence[Any]) -> jax.stages.Lowered:
    sharding = jax.sharding.SingleDeviceSharding(_device())
    shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding) for array in arguments]
    return jax.jit(function, keep_unused=True).lower(*shapes)


@functools.cache
def _device() -> Any:
    """A client of our own, which computes on the calling thread. JAX's hands each call to another, at 50 µs."""
    with mock.patch.dict(os.environ, PJRT_NPROC="1"):  # It reads the number of threads only from here.
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.devices()[0]


def _folder() -> Path:
    # A study never takes what lies in a folder of this name for one of a fit's inputs.
    return platformdirs.user_cache_path("simstudy") / "__pycache__"


def _store(file: Path, content: bytes) -> None:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
        partial.write(content)
    Path(partial.name).replace(file)
    for old in sorted(file.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-_MOST_FILES]:
        old.unlink()
