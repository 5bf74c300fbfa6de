"""Formulas for masked vector operations and non-temporal stores.

Formulas use the notation of `function_library`. Bit `n` of `mask` is set if lane `n` is active.
"""

from compiler.ir.dtypes import ITEM_SIZES
from compiler.target import Architecture

_BITMASK = "unsigned long bitmask(a)"
_LOAD = "load(unsigned long mask, const $T *p)"
_STORE = "void store(unsigned long mask, $T *p, a)"
_BLEND = "blend(unsigned long mask, a, b)"
_STORE_NONTEMPORAL = "void store_nontemporal($T *p, a)"
FUNCTION_NAMES = ("bitmask", "load", "store", "blend", "store_nontemporal")
_MIN_VECTOR_BYTES = 16


def has_masks(architecture: Architecture) -> bool:
    """Return whether `architecture` has masked loads and stores of fixed-width vectors."""
    return "avx2" in architecture.features


def get_formulas(architecture: Architecture, dtype: str, width: int) -> dict[str, str]:
    """Return the best formula bodies for `width` lanes of `dtype`, keyed by signature."""
    item_size = ITEM_SIZES[dtype]
    vector_bytes, bodies = item_size * width, _get_lanewise_formulas(width)
    if vector_bytes > architecture.vector_bytes:
        return _get_split_formulas(width // 2)
    if architecture.machine == "x86_64" and vector_bytes >= _MIN_VECTOR_BYTES:
        instruction = "vmovntps" if has_masks(architecture) else "movntps"
        bodies[_STORE_NONTEMPORAL] = (
            "if ((long)p & (sizeof a - 1)) *($memory *)p = a; "
            f'else __asm__("{instruction} %1, %0" : "=m"(*($memory *)p) : "v"(a));'
        )
    if "avx512f" in architecture.features:
        return bodies | (
            _get_avx512_formulas(item_size, width)
            if vector_bytes >= _MIN_VECTOR_BYTES
            else _get_widened_formulas(width)
        )
    if has_masks(architecture) and item_size >= 4 and vector_bytes >= _MIN_VECTOR_BYTES:
        return bodies | _get_avx2_formulas(item_size, width)
    return bodies


def _get_lanewise_formulas(width: int) -> dict[str, str]:
    lane_loop = f"for (int n = 0; n < {width}; n++)"
    return {
        _BITMASK: f"unsigned long r = 0; "
        f"{lane_loop} r |= (unsigned long)((($M)a)[n] < 0) << n; return r;",
        _LOAD: f"$V r = {{0}}; {lane_loop} if (mask >> n & 1) r[n] = p[n]; return r;",
        _STORE: f"{lane_loop} if (mask >> n & 1) p[n] = a[n];",
        _BLEND: f"{lane_loop} if (mask >> n & 1) b[n] = a[n]; return b;",
        _STORE_NONTEMPORAL: "*($memory *)p = a;",
    }


def _get_split_formulas(half_width: int) -> dict[str, str]:
    """Return formulas that process a vector wider than a register as two halves."""
    union = "union { $V vector; $halved_V h[2]; }"
    low_mask = f"mask & {(1 << half_width) - 1}"
    high_mask = f"mask >> {half_width}"
    return {
        _BITMASK: f"{union} x = {{a}}; return $halved_bitmask(x.h[0]) | "
        f"$halved_bitmask(x.h[1]) << {half_width};",
        _LOAD: f"{union} r = {{.h = {{$halved_load({low_mask}, p), "
        f"$halved_load({high_mask}, p + {half_width})}}}}; "
        "return r.vector;",
        _STORE: f"{union} x = {{a}}; "
        f"$halved_store({low_mask}, p, x.h[0]); "
        f"$halved_store({high_mask}, p + {half_width}, x.h[1]);",
        _BLEND: f"{union} x = {{a}}, y = {{b}}, r = {{.h = "
        f"{{$halved_blend({low_mask}, x.h[0], y.h[0]), "
        f"$halved_blend({high_mask}, x.h[1], y.h[1])}}}}; return r.vector;",
        _STORE_NONTEMPORAL: f"{union} x = {{a}}; $halved_store_nontemporal(p, x.h[0]); "
        f"$halved_store_nontemporal(p + {half_width}, x.h[1]);",
    }


def _get_widened_formulas(width: int) -> dict[str, str]:
    """Return formulas that process a vector narrower than a register at twice its width."""

    def format_low_lanes(name: str) -> str:
        return f"{{{', '.join(f'{name}[{n}]' for n in range(width))}}}"

    a, b = (f"($doubled_V){format_low_lanes(name)}" for name in "ab")
    return {
        _BITMASK: f"return $doubled_bitmask({a});",
        _LOAD: f"$doubled_V r = $doubled_load(mask, p); return ($V){format_low_lanes('r')};",
        _STORE: f"$doubled_store(mask, p, {a});",
        _BLEND: f"$doubled_V r = $doubled_blend(mask, {a}, {b}); "
        f"return ($V){format_low_lanes('r')};",
    }


def _get_avx512_formulas(item_size: int, width: int) -> dict[str, str]:
    size_suffix, move = {1: "b", 2: "w", 4: "d", 8: "q"}[item_size], f"vmovdqu{8 * item_size}"
    mask_type = "unsigned " + {64: "long", 32: "int"}.get(width, "short")
    mask = f'"Yk"(({mask_type})mask)'
    return {
        _BITMASK: f'{mask_type} k; __asm__("vpmov{size_suffix}2m %1, '
        f'%0" : "=Yk"(k) : "v"(a)); return k;',
        _LOAD: f'$V r; __asm__("{move} %1, %0%{{%2%}}%{{z%}}" : "=v"(r) '
        f': "m"(*(const $memory *)p), {mask}); return r;',
        _STORE: f'__asm__("{move} %1, %0%{{%2%}}" : "+m"(*($memory *)p) : "v"(a), {mask});',
        _BLEND: f'__asm__("{move} %1, %0%{{%2%}}" : "+v"(b) : "v"(a), {mask}); return b;',
    }


def _get_avx2_formulas(item_size: int, width: int) -> dict[str, str]:
    suffix = "ps" if item_size == 4 else "pd"
    lane_bits = ", ".join(str(1 << n) for n in range(width))
    mask = f"$M m = (($M){{{lane_bits}}} & (int)mask) != 0; "
    return {
        _BITMASK: f'int r; __asm__("vmovmsk{suffix} %1, %0" : "=r"(r) : "x"(a)); return r;',
        _LOAD: f'{mask}$V r; __asm__("vmaskmov{suffix} %1, %2, %0" : "=x"(r) '
        ': "m"(*(const $memory *)p), "x"(m)); return r;',
        _STORE: f'{mask}__asm__("vmaskmov{suffix} %1, %2, %0" : "+m"(*($memory *)p) '
        ': "x"(a), "x"(m));',
        _BLEND: f"{mask}return $where(m, a, b);",
    }
