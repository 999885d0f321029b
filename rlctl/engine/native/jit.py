"""Compiles kernels for this processor with LLVM, once per process."""

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from rlctl.engine.native import processor
from rlctl.engine.native.ir import Function
from rlctl.engine.native.kernels import Kernel

DENIED = (
    "Everything runs on eager torch, which is slower, because this system denies the executable "
    "memory that the native engine needs."
)

_addresses: dict[Kernel, int] = {}
_numbers = count()


def is_allowed() -> bool:
    """Whether this process may make memory executable. If not, a kernel's call would crash it."""
    try:
        llvm.check_jit_execution()
    except OSError:
        return False
    return True


@cache
def _compiler() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=processor.features(), jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def compile_kernels(kernels: Sequence[Kernel]) -> None:
    missing = dict.fromkeys(kernel for kernel in kernels if kernel not in _addresses)
    names = {kernel: f"kernel{next(_numbers)}" for kernel in missing}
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


def address(kernel: Kernel) -> int:
    """The kernel's address. Call `compile_kernels` first, which is quicker for many."""
    if kernel not in _addresses:
        compile_kernels([kernel])
    return _addresses[kernel]
