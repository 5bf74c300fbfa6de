"""SVE vector types and the conversions between them.

All lanes of a loop are as wide as its widest value. A narrower value keeps its type and occupies
the low bytes of its lane, and predicates have a bit set for those bytes only.
"""

from collections.abc import Callable, Sequence

from compiler.codegen.dialect import C_TYPES
from compiler.ir.dtypes import FLOATS, ITEM_SIZES, get_bits_dtype

MAX_VECTOR_BYTES = 256
SIZE_LETTERS = {1: "b", 2: "h", 4: "w", 8: "d"}


def get_storage_dtype(dtype: str) -> str:
    return "uint8" if dtype == "bool" else get_bits_dtype(dtype)


def get_vector_type(dtype: str) -> str:
    return f"sv{get_storage_dtype(dtype)}_t"


def get_type_suffix(dtype: str) -> str:
    return f"{get_storage_dtype(dtype)[0].replace('i', 's')}{8 * ITEM_SIZES[dtype]}"


def get_unsigned_dtype(dtype: str) -> str:
    return f"uint{8 * ITEM_SIZES[dtype]}"


def get_signed_dtype(dtype: str) -> str:
    return f"int{8 * ITEM_SIZES[dtype]}"


def splat_scalar(scalar: str, dtype: str) -> str:
    return f"svdup_{get_type_suffix(dtype)}({scalar})"


def reinterpret_vector(vector: str, source_dtype: str, target_dtype: str) -> str:
    is_same_type = get_storage_dtype(source_dtype) == get_storage_dtype(target_dtype)
    return vector if is_same_type else f"svreinterpret_{get_type_suffix(target_dtype)}({vector})"


def convert_vector(predicate: str, vector: str, source_dtype: str, target_dtype: str) -> str:
    """Return a numeric conversion of `vector`. Floats convert to 32- or 64-bit integers only."""
    source_size = ITEM_SIZES[source_dtype]
    if target_dtype in FLOATS and source_size < 4:
        vector = convert_vector(predicate, vector, source_dtype, "int32")
    if source_dtype in FLOATS or target_dtype in FLOATS:
        return f"svcvt_{get_type_suffix(target_dtype)}_x({predicate}, {vector})"
    if ITEM_SIZES[target_dtype] <= source_size:
        return reinterpret_vector(vector, source_dtype, target_dtype)
    extended_dtype = (
        get_signed_dtype(target_dtype)
        if source_dtype == get_signed_dtype(source_dtype)
        else get_unsigned_dtype(target_dtype)
    )
    extended = (
        f"svext{SIZE_LETTERS[source_size]}_x({predicate}, "
        f"{reinterpret_vector(vector, source_dtype, extended_dtype)})"
    )
    return reinterpret_vector(extended, extended_dtype, target_dtype)


def widen_to_float64(floats: str) -> list[str]:
    """Return the even and the odd elements of the float32 variable `floats` as float64 vectors."""
    return [
        f"svcvt_f64_x(svptrue_b64(), {vector})"
        for vector in (floats, f"svtrn2({floats}, {floats})")
    ]


def print_lane_loop(
    predicate: str, vectors: Sequence[tuple[str, str]], print_statement: Callable[[list[str]], str]
) -> str:
    """Return a loop that runs a scalar statement on the elements of each active lane.

    `vectors` holds (C expression, dtype) pairs. The C variable `n` is the lane's byte offset.
    """
    spilled_vectors = [*vectors, (f"svdup_u8_z({predicate}, 1)", "uint8")]
    spills = "".join(
        f"{_declare_spill_array(f'x{k}', dtype)} svst1(svptrue_b8(), x{k}, {text}); "
        for k, (text, dtype) in enumerate(spilled_vectors)
    )
    *elements, is_active = (
        f"x{k}[n / {ITEM_SIZES[dtype]}]" for k, (_, dtype) in enumerate(spilled_vectors)
    )
    step = max(ITEM_SIZES[dtype] for _, dtype in spilled_vectors)
    loop = f"for (unsigned long n = 0; n < svcntb(); n += {step})"
    return f"{spills}{loop} if ({is_active}) {print_statement(elements)}"


def print_lanewise(
    predicate: str,
    vectors: Sequence[tuple[str, str]],
    dtype: str,
    print_scalar: Callable[[list[str]], str],
) -> str:
    """Return the vector of the results of a scalar expression in each active lane."""
    loop = print_lane_loop(
        predicate,
        vectors,
        lambda elements: f"y[n / {ITEM_SIZES[dtype]}] = {print_scalar(elements)};",
    )
    return f"({{ {_declare_spill_array('y', dtype)} {loop} svld1({predicate}, y); }})"


def _declare_spill_array(name: str, dtype: str) -> str:
    return f"{C_TYPES[get_storage_dtype(dtype)]} {name}[{MAX_VECTOR_BYTES // ITEM_SIZES[dtype]}];"
