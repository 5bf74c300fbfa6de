"""The host C code around a program's launches. `tw_prepare` loads the CUDA driver on first use."""

from collections.abc import Mapping, Sequence
from string import Template

from compiler.codegen.artifact import Requirement
from compiler.codegen.c.entry_points import print_size_declarations
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.context import CodegenContext
from compiler.codegen.cuda import cublas
from compiler.codegen.lines import indent_lines
from compiler.ir.affine import Size
from compiler.ir.nodes import Program
from compiler.ir.traversal import get_abi_arrays
from tilewright.abi.manifest import Manifest

# Device scratch memory starts with the status, followed by the continue flag of a host loop.
CONTINUE_FLAG_OFFSET = 4
# CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_MAX_DYNAMIC_SHARED_BYTES = 8

_DRIVER_FUNCTIONS = {
    "cuInit": "unsigned",
    "cuLibraryLoadData": "void **, const void *" + ", void *, void *, unsigned" * 2,
    "cuLibraryGetKernel": "void **, void *, const char *",
    "cuCtxGetCurrent": "void **",
    "cuCtxGetDevice": "int *",
    "cuKernelSetAttribute": "int, int, void *, int",
    "cuCtxSetCurrent": "void *",
    "cuDeviceGet": "int *, int",
    "cuDevicePrimaryCtxRetain": "void **, int",
    "cuLaunchKernel": f"void *, {'unsigned, ' * 7}void *, void **, void **",
    "cuEventRecord": "void *, void *",
    "cuStreamSynchronize": "void *",
    "cuMemsetD32Async": "void *, unsigned, unsigned long, void *",
    "cuMemAlloc_v2": "void **, unsigned long",
    "cuMemFree_v2": "void *",
    "cuMemcpyHtoD_v2": "void *, const void *, unsigned long",
    "cuMemcpyDtoHAsync_v2": "void *, const void *, unsigned long, void *",
}

_HOST_TEMPLATE = Template("""\
void *dlopen(const char *, int), *dlsym(void *, const char *);
/* The kernels above, compiled to a cubin. */
extern const char tw_image[];
static struct {
$members
} driver;
static void *kernels[$kernels + 1];
/* For tuning: if `tw_region_ends` is set, `tw_launch` records an event after each region. */
int tw_regions = $regions;
void **tw_region_ends;
#define TRY(call) do { int error = driver.call; if (error) return -error; } while (0)
$library
static int load_kernels(void) {
  static const char *const names[] = {$names};
  static void *library;
  if (library) return 0;
  void *driver_library = dlopen("libcuda.so.1", 2 /* RTLD_NOW */), *loaded_library;
  for (int n = 0; n < $functions; n++)
    if (!driver_library || !(((void **)&driver)[n] = dlsym(driver_library, names[n]))) return 1;
  if (driver.cuInit(0) || driver.cuLibraryLoadData(&loaded_library, tw_image, 0, 0, 0, 0, 0, 0))
    return 1;
  for (int n = 0; n < $kernels; n++)
    if (driver.cuLibraryGetKernel(&kernels[n], loaded_library, names[$functions + n])) return 1;
  library = loaded_library;
  return 0;
}

/* A thread with no current context gets the primary context of device 0. */
static int enter_context(void) {
  void *context;
  int device;
  TRY(cuCtxGetCurrent(&context));
  if (context) return 0;
  TRY(cuDeviceGet(&device, 0));
  TRY(cuDevicePrimaryCtxRetain(&context, device));
  TRY(cuCtxSetCurrent(context));
  return 0;
}

/* Call once. Returns 0, 1 if no GPU has enough memory for the weights, or 2 without cuBLAS. */
int tw_prepare(const void *const *constants) {
  if (load_kernels()) return 1;
$load_library  if (!$weights) return 0;
  void **weights = (void **)constants[1];
  /* A copy from pageable memory can return early, and a launch may use any stream. */
  return enter_context() || driver.cuMemAlloc_v2(weights, $weights + 16UL)
      || driver.cuMemcpyHtoD_v2(*weights, constants[0], $weights) || driver.cuStreamSynchronize(0);
}

/* Frees the GPU's copy of a model's weights. */
void tw_release(void **prepared) {
  if ($weights && *prepared && !enter_context()) driver.cuMemFree_v2(*prepared);
}

static int copy_to_host(void *target, const void *source, unsigned long bytes, void *stream) {
  TRY(cuMemcpyDtoHAsync_v2(target, source, bytes, stream));
  TRY(cuStreamSynchronize(stream));
  return 0;
}

/* `arrays` and `scratch` are device memory, aligned to 16 bytes. Synchronizes `stream` only if the
   kernel can fail or a host loop has a data-dependent exit. Returns 0, the index of a failure in
   the manifest plus one, or the negated driver error. */
int tw_launch(void *const *arrays, const void *const *scalars, void *scratch, void *stream) {
  struct { int status, should_continue; } device_status = {0};
  int error = enter_context();
  if (error) return error;
$body
  return device_status.status;
}

/* Copies `arrays` from host memory, calls `tw_launch` and copies back. Needs no scratch. */
int tw_run(void *const *arrays, const void *const *scalars, void *unused) {
$sizes  ${storage}const struct { unsigned long bytes; int is_read, is_written; } array_info[] = {
    $array_info};
  void *device_arrays[$arrays + 1] = {0};
  int status = enter_context();
  for (int n = 0; n <= $arrays && !status; n++) {
    status = -driver.cuMemAlloc_v2(&device_arrays[n], array_info[n].bytes + 16);
    if (!status && array_info[n].is_read)
      status = -driver.cuMemcpyHtoD_v2(device_arrays[n], arrays[n], array_info[n].bytes);
  }
  void *scratch = device_arrays[$arrays];
  device_arrays[$arrays] = $prepared;
  if (!status) status = tw_launch(device_arrays, scalars, scratch, 0);
  device_arrays[$arrays] = scratch;
  for (int n = 0; n < $arrays && status >= 0; n++) {
    int error = array_info[n].is_written
        ? copy_to_host(arrays[n], device_arrays[n], array_info[n].bytes, 0) : 0;
    if (error) status = error;
  }
  for (int n = 0; n <= $arrays; n++)
    if (device_arrays[n]) driver.cuMemFree_v2(device_arrays[n]);
  return status;
}
""")

IMAGE_SYMBOL = "tw_image"
PUBLIC_SYMBOLS = (
    *("tw_prepare", "tw_run", "tw_launch", "tw_release"),
    *(IMAGE_SYMBOL, "tw_region_ends", "tw_regions"),
)
CLEAR_STATUS = "TRY(cuMemsetD32Async(scratch, 0, 2, stream));"
FETCH_DEVICE_STATUS = (
    "if ((error = copy_to_host(&device_status, scratch, sizeof device_status, stream))) "
    "return error;"
)


def print_shared_memory_requests(kernel_bytes: Mapping[str, int]) -> list[str]:
    """Return the lines that raise each kernel's limit of dynamic shared memory on this device."""
    requests = [
        f"TRY(cuKernelSetAttribute({_MAX_DYNAMIC_SHARED_BYTES}, {size}, {kernel}, device));"
        for kernel, size in kernel_bytes.items()
    ]
    return ["int device;", "TRY(cuCtxGetDevice(&device));", *requests] if requests else []


def print_host(
    context: CodegenContext,
    body: Sequence[str],
    kernel_names: Sequence[str],
    region_count: int,
    program: Program,
    manifest: Manifest,
    scratch_bytes: Size,
) -> str:
    """Return the host C code, with the lines `body` as the body of `tw_launch`."""
    print_size, sizes = ScalarPrinter(context).print_index, print_size_declarations(program)
    array_descriptors = [
        f"{{{print_size(buffer.bytes)}, {array.is_argument and buffer.bytes != 0:d}, "
        f"{array.written and buffer.bytes != 0:d}}}"
        for array, buffer in zip(manifest.arrays, get_abi_arrays(program), strict=True)
    ]
    if uses_cublas := Requirement.CUBLAS in context.requirements:
        body = ["if ((error = enter_cublas(stream))) return error;", *body]
    text = _HOST_TEMPLATE.substitute(
        library=cublas.SUPPORT_CODE * uses_cublas,
        load_library="  if (!load_cublas()) return 2;\n" * uses_cublas,
        members="\n".join(
            f"  int (*{name})({parameter_types});"
            for name, parameter_types in _DRIVER_FUNCTIONS.items()
        ),
        names=",".join(f'\n    "{name}"' for name in (*_DRIVER_FUNCTIONS, *kernel_names)),
        functions=len(_DRIVER_FUNCTIONS),
        kernels=len(kernel_names),
        regions=region_count,
        weights=manifest.weights_bytes,
        prepared=f"arrays[{len(manifest.arrays)}]" if manifest.prepared_bytes else 0,
        body="\n".join(indent_lines([*sizes, *body])),
        sizes="".join(f"  {line}\n" for line in sizes),
        storage="" if sizes else "static ",
        arrays=len(manifest.arrays),
        array_info=", ".join([*array_descriptors, f"{{{print_size(scratch_bytes)}, 0, 0}}"]),
    )
    return "\n".join([*context.support.get_required_definitions(), text])
