"""Compiles kernels for this processor with LLVM, once per process."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from rlctl.engine.ir import Function
from rlctl.engine.kernels import MOST_POINTERS, Kernel, Launcher
from rlctl.engine.lowering import Launch

_addresses: dict[Kernel, int] = {}


@cache
def _compiler() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def compile_kernels(kernels: Sequence[Kernel]) -> None:
    missing = dict.fromkeys(kernel for kernel in kernels if kernel not in _addresses)
    names = {kernel: f"kernel{len(_addresses) + n}" for n, kernel in enumerate(missing)}
    declarations, bodies = set(), []
    for kernel, name in names.items():
        function = Function()
        kernel.write(function)
        declarations |= function.declarations
        bodies.append(function.text(name))
    if bodies:
        _compiler().add_module(llvm.parse_assembly("\n".join([*declarations, *bodies])))
        _compiler().finalize_object()
        _addresses.update({k: _compiler().get_function_address(name) for k, name in names.items()})


def link(launches: Sequence[Launch]) -> Callable[[], None]:
    """One foreign call that makes all the launches. The caller keeps their tensors alive."""
    compile_kernels([Launcher(), *(launch.kernel for launch in launches)])
    table = [len(launches)]
    for kernel, tensors in launches:
        pointers = [tensor.data_ptr() for tensor in tensors]
        table += [_addresses[kernel], *pointers, *[0] * (MOST_POINTERS - len(pointers))]
    launcher = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_addresses[Launcher()])
    return partial(launcher, np.array(table, np.uint64).ctypes.data_as(ctypes.c_void_p))
