"""The C address expressions of a model's arrays, for each layer call.

Scratch memory holds the layers' temporaries, followed by the arrays passed between layers. Prepared
memory holds the address of the weights, followed by their packed copies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compiler.codegen.c.scratch_allocation import allocate_scratch
from compiler.ir.affine import Size, estimate_size
from compiler.ir.nodes import Buffer, Program
from compiler.ir.traversal import get_abi_arrays
from compiler.target import CACHE_LINE, align_to_cache_line


@dataclass(frozen=True)
class ModelAddresses:
    """The C pointer array of each layer call, and (layer index, pointer array) of each setup.

    The expressions reference the C variables `arrays`, `scratch`, `weights` and `prepared`.
    """

    call_arguments: list[str]
    setup_arguments: list[tuple[int, str]]
    scratch_bytes: Size
    prepared_bytes: int


def assign_addresses(
    program: Program,
    packed: Sequence[Sequence[Buffer]],
    scratch_start: Size,
    print_size: Callable[[Size], str],
) -> ModelAddresses:
    """Lay out a model's arrays in memory. A layer's `packed` buffers follow its other arrays."""
    network = program.network
    assert network
    weight_addresses = {buffer: f"weights + {offset}" for buffer, offset in network.weights}
    buffer_addresses = {
        buffer: f"arrays[{index}]" for index, buffer in enumerate(get_abi_arrays(program))
    } | weight_addresses
    intermediates = [
        [buffer for buffer in call.arrays if buffer not in buffer_addresses]
        for call in network.calls
    ]
    offsets, size = allocate_scratch(intermediates)
    buffer_addresses |= {
        buffer: f"(char *)scratch + ({print_size(scratch_start + offset)})"
        for buffer, offset in offsets.items()
    }

    calls, setups, prepared_bytes = [], [], CACHE_LINE
    packed_copies: dict[object, list[str]] = {}
    for call in network.calls:
        call_weights = tuple(weight_addresses.get(buffer, "0") for buffer in call.arrays)
        if packed[call.layer_index] and (call.layer_index, call_weights) not in packed_copies:
            packed_addresses = packed_copies[call.layer_index, call_weights] = []
            for buffer in packed[call.layer_index]:
                assert buffer.has_static_shape, "weights are packed before any size is known"
                packed_addresses.append(f"prepared + {prepared_bytes}")
                prepared_bytes += align_to_cache_line(estimate_size(buffer.bytes))
            setups.append(
                (call.layer_index, _print_pointer_array([*call_weights, *packed_addresses]))
            )
        calls.append(
            _print_pointer_array(
                [
                    *map(buffer_addresses.get, call.arrays),
                    *packed_copies.get((call.layer_index, call_weights), []),
                ]
            )
        )
    return ModelAddresses(calls, setups, scratch_start + size, prepared_bytes)


def print_pointer_declarations(program: Program) -> str:
    """Return the declarations of the C variables `prepared` and `weights`."""
    return (
        f"char *prepared = arrays[{len(get_abi_arrays(program))}], *weights = *(char **)prepared;"
    )


def _print_pointer_array(addresses: Sequence[str | None]) -> str:
    return f"(void *const[]){{{', '.join(map(str, addresses)) or 0}}}"
