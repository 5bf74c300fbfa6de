/* Calls a compiled kernel by executing the table of instructions that call_table.py builds. */
#include <Python.h>
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>
#include <sys/mman.h>

/* A call has a set of integer registers and a set of object registers. In each, negative indices
   hold constants, and an instruction that computes a value writes the next unused register. The
   arguments are in the first object registers, and the run-time sizes in the first integer ones.
   Operands in capitals are registers. A failed check makes the call return NotImplemented. */
typedef enum {
  /* These check that the ARGUMENT has exactly the TYPE. UNBOX stores it in the scalar at index. */
  CHECK_ARRAY,        /* ARGUMENT, TYPE, type_code, item_size, rank, is_contiguous, is_written */
  UNBOX_BOOLEAN,      /* ARGUMENT, TYPE, index */
  UNBOX_INTEGER,      /* ARGUMENT, TYPE, index, limit */
  UNBOX_REAL,         /* ARGUMENT, TYPE, index */
  UNBOX_COMPLEX,      /* ARGUMENT, TYPE, index */
  UNBOX_BYTES,        /* ARGUMENT, TYPE, index */
  /* The other checks. */
  CHECK_SHAPE,        /* ARRAY, SIZE... */
  CHECK_INTEGER,      /* ARGUMENT, SIZE */
  CHECK_CONDITION,    /* SIZE, which must not be negative */
  CHECK_LAYOUT,       /* ARRAY, with_gaps, is_written */
  CHECK_STRIDE,       /* ARRAY, axis, STRIDE */
  CHECK_NOT_EXCLUDED, /* EXCLUDED_SIZES, size_count */
  CHECK_DISJOINT,     /* ARRAY, OTHER_ARRAY... */
  END_CHECKS,         /* SCRATCH_BYTES; raises MemoryError if an operation has overflowed */
  /* These compute an integer. */
  READ_SIZE,          /* ARGUMENT, axis or -1 for an integer argument, minimum, maximum */
  READ_STRIDE,        /* ARRAY, axis */
  READ_ELEMENT,       /* ARRAY of int64, position */
  ADD, MULTIPLY, FLOOR_DIVIDE, MINIMUM, MAXIMUM, /* LEFT, RIGHT */
  /* These compute an object. */
  BOX_INTEGER,        /* SIZE */
  CREATE_SIZE_TUPLE,  /* SIZE... */
  CREATE_TUPLE,       /* ITEM... */
  SELECT_IF_LESS,     /* SIZE, bound, IF_LESS, OTHERWISE */
  CALL,               /* FUNCTION, ARGUMENT... */
  GET_ELEMENT,        /* ARRAY, INDEX, TYPE */
  CREATE_ALLOCATION,  /* DESCRIPTOR, item_size */
  READ_SHAPE,         /* DESCRIPTOR */
  /* SCRATCH_BYTES, max_capacity_ratio, FAILURES, scalar_count, array_count, ARRAY..., SIZE... */
  RUN,
  RETURN,             /* RESULT */
} Opcode;

/* `words` has the integer constants, and then each instruction's opcode, operand count and
   operands. The counts of registers exclude the constants. */
typedef struct {
  long long parameter_count, integer_count, object_count, integer_constant_count, words[];
} Table;

/* The items of a bound function's `self`. OWNER keeps the kernel's library and weights alive. */
enum { STATE, TABLE, OBJECT_CONSTANTS, OWNER };

typedef int (*RunFunction)(void *const *, const void *const *, void *);
typedef struct { void *memory; size_t capacity; } Scratch;
typedef struct { RunFunction run; void *prepared; Scratch free_scratch; } State;
typedef union { _Bool boolean; long long integer; double real; Py_complex complex_value; } Scalar;

/* Reads the fields of an ndarray: the buffer protocol takes longer than a small kernel.
   `type_code` is the dtype's kind if several types may be equivalent, and else its number. */
static inline int matches_layout(PyObject *object, int flags, int type_code, int item_size,
                                 int rank) {
  PyArrayObject *array = (PyArrayObject *)object;
  PyArray_Descr *dtype = PyArray_DESCR(array);
  return PyArray_CHKFLAGS(array, flags)
      && (dtype->type_num < NPY_OBJECT ? dtype->kind : dtype->type_num) == type_code
      && dtype->elsize == item_size && PyArray_ISNBO(dtype->byteorder)
      && PyArray_NDIM(array) == rank;
}

static inline long long floor_divide(long long a, long long b) { return a / b - (a % b < 0); }

/* Returns LLONG_MIN, which is no valid size, if `number` exceeds 64 bits. */
static inline long long read_size(PyObject *number) {
  int overflow;
  long long size = PyLong_AsLongLongAndOverflow(number, &overflow);
  return overflow ? LLONG_MIN : size;
}

/* `excluded_sizes` is a set of `bytes` objects, each with the values of all run-time sizes. */
static inline int is_excluded(PyObject *excluded_sizes, const long long *sizes, size_t size_count) {
  PyObject *key = PyBytes_FromStringAndSize((const char *)sizes, size_count * sizeof *sizes);
  int is_member = !key || PySet_Contains(excluded_sizes, key);
  Py_XDECREF(key);
  return is_member;
}

/* A contiguous array has faster code than that for a layout `with_gaps`. */
static inline int needs_layout(PyObject *object, int with_gaps) {
  int flags = NPY_ARRAY_C_CONTIGUOUS | (with_gaps ? NPY_ARRAY_F_CONTIGUOUS : 0);
  return !(PyArray_FLAGS((PyArrayObject *)object) & flags);
}

/* These two count elements. An axis of one element has every stride. */
static inline long long get_stride(PyObject *object, int axis) {
  PyArrayObject *array = (PyArrayObject *)object;
  if (PyArray_DIM(array, axis) == 1) return 0;
  return PyArray_STRIDE(array, axis) / PyArray_DESCR(array)->elsize;
}

static inline int has_stride(PyObject *object, int axis, long long stride) {
  PyArrayObject *array = (PyArrayObject *)object;
  return PyArray_DIM(array, axis) == 1
      || PyArray_STRIDE(array, axis) == stride * PyArray_DESCR(array)->elsize;
}

/* Each stride must exceed the extent of the axes with smaller ones. */
static inline int has_distinct_elements(PyObject *object) {
  PyArrayObject *array = (PyArrayObject *)object;
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
    npy_intp stride = labs(PyArray_STRIDE(array, axis)), extent = PyArray_DESCR(array)->elsize;
    for (int inner = 0; inner < PyArray_NDIM(array); inner++)
      if (inner != axis && labs(PyArray_STRIDE(array, inner)) <= stride)
        extent += labs(PyArray_STRIDE(array, inner)) * (PyArray_DIM(array, inner) - 1);
    if (PyArray_DIM(array, axis) > 1 && stride < extent) return 0;
  }
  return 1;
}

typedef struct { char *start, *stop; } Extent;

static inline Extent get_extent(PyObject *object) {
  PyArrayObject *array = (PyArrayObject *)object;
  Extent extent = {PyArray_BYTES(array), PyArray_BYTES(array) + PyArray_DESCR(array)->elsize};
  for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
    if (!PyArray_DIM(array, axis)) return (Extent){0};
    npy_intp offset = PyArray_STRIDE(array, axis) * (PyArray_DIM(array, axis) - 1);
    if (offset < 0) extent.start += offset;
    else extent.stop += offset;
  }
  return extent;
}

static inline int are_disjoint(Extent a, Extent b) {
  return a.stop <= b.start || b.stop <= a.start;
}

static inline int read_integer(PyObject *number, long long *slot, long long limit) {
  int overflow;
  *slot = PyLong_AsLongLongAndOverflow(number, &overflow);
  return !overflow && -limit < *slot && *slot < limit;
}

static inline int read_bytes(PyObject *number, Scalar *slot) {
  Py_buffer view;
  if (PyObject_GetBuffer(number, &view, PyBUF_SIMPLE)) return 0;
  int fits_slot = view.len <= sizeof *slot;
  if (fits_slot) memcpy(slot, view.buf, view.len);
  PyBuffer_Release(&view);
  return fits_slot;
}

/* Returns type(array[index]). */
static inline PyObject *get_element(PyObject *array, PyObject *index, PyObject *type) {
  PyObject *item = PyObject_GetItem(array, index);
  if (item && (PyObject *)Py_TYPE(item) != type) Py_SETREF(item, PyObject_CallOneArg(type, item));
  return item;
}

/* `failures` holds pairs of an exception's class and its message. */
static void raise_error(PyObject *failures, int status) {
  if (status < 1 || status > PyTuple_GET_SIZE(failures)) {
    const char *format = status < 0 ? "the CUDA driver reported error %d"
                                    : "the kernel returned %d";
    PyErr_Format(PyExc_RuntimeError, format, abs(status));
    return;
  }
  PyObject *failure = PyTuple_GET_ITEM(failures, status - 1);
  PyErr_SetObject(PyTuple_GET_ITEM(failure, 0), PyTuple_GET_ITEM(failure, 1));
}

/* Takes the previous call's memory unless it is too small or much too large. A concurrent call
   from another thread finds none, and allocates its own. On failure, `memory` is NULL. */
static Scratch acquire_scratch(State *state, size_t size, size_t max_capacity_ratio) {
  Scratch scratch = state->free_scratch;
  state->free_scratch = (Scratch){0};
  int is_oversized = scratch.capacity > 1 << 20 && scratch.capacity / max_capacity_ratio > size;
  if (scratch.memory && size <= scratch.capacity && !is_oversized) return scratch;
  free(scratch.memory);
  int use_huge_pages = size >= 4 << 20;
  if (posix_memalign(&scratch.memory, use_huge_pages ? 2 << 20 : 64, size + 1)) return (Scratch){0};
  if (use_huge_pages) madvise(scratch.memory, size, MADV_HUGEPAGE);
  return (Scratch){scratch.memory, size};
}

/* Executes RUN. Returns 0 with an exception set if the kernel fails. */
static int run_kernel(State *state, const long long *operands, long long operand_count,
                      const Scalar *scalars, const long long *integers, PyObject *const *objects) {
  long long scratch_bytes = integers[operands[0]], scalar_count = operands[3];
  long long array_count = operands[4], size_count = operand_count - 5 - array_count;
  const long long *arrays = operands + 5, *sizes = arrays + array_count;
  void *array_pointers[array_count + 1];
  const void *scalar_pointers[scalar_count + size_count + 1];
  for (long long n = 0; n < array_count; n++)
    array_pointers[n] = PyArray_DATA((PyArrayObject *)objects[arrays[n]]);
  array_pointers[array_count] = state->prepared;
  for (long long n = 0; n < scalar_count; n++) scalar_pointers[n] = &scalars[n];
  for (long long n = 0; n < size_count; n++)
    scalar_pointers[scalar_count + n] = &integers[sizes[n]];
  Scratch scratch = acquire_scratch(state, scratch_bytes, operands[1]);
  if (!scratch.memory) {
    PyErr_Format(PyExc_MemoryError, "cannot allocate %lld bytes", scratch_bytes);
    return 0;
  }
  int status;
  Py_BEGIN_ALLOW_THREADS
  status = state->run(array_pointers, scalar_pointers, scratch.memory);
  Py_END_ALLOW_THREADS
  free(state->free_scratch.memory);
  state->free_scratch = scratch;
  if (status) raise_error(objects[operands[2]], status);
  return !status;
}

static PyObject *create_size_tuple(const long long *operands, long long operand_count,
                                   const long long *integers) {
  PyObject *tuple = PyTuple_New(operand_count);
  for (long long n = 0; tuple && n < operand_count; n++) {
    PyObject *size = PyLong_FromLongLong(integers[operands[n]]);
    if (size) PyTuple_SET_ITEM(tuple, n, size);
    else Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *create_tuple(const long long *operands, long long operand_count,
                              PyObject *const *objects) {
  PyObject *tuple = PyTuple_New(operand_count);
  for (long long n = 0; tuple && n < operand_count; n++)
    PyTuple_SET_ITEM(tuple, n, Py_NewRef(objects[operands[n]]));
  return tuple;
}

static PyObject *call_function(const long long *operands, long long operand_count,
                               PyObject *const *objects) {
  PyObject *values[operand_count];
  for (long long n = 0; n < operand_count; n++) values[n] = objects[operands[n]];
  return PyObject_Vectorcall(values[0], values + 1, operand_count - 1, NULL);
}

/* A buffer that owns the memory that a kernel allocates for a result. `descriptor` is an int64
   array of the address, which is 0 unless the kernel has succeeded, and the shape. */
typedef struct { PyObject_HEAD PyArrayObject *descriptor; long long item_size; } Allocation;

static int get_allocation_buffer(PyObject *self, Py_buffer *view, int flags) {
  Allocation *allocation = (Allocation *)self;
  long long *words = PyArray_DATA(allocation->descriptor), size = allocation->item_size;
  for (npy_intp n = PyArray_DIM(allocation->descriptor, 0) - 1; n; n--) size *= words[n];
  return PyBuffer_FillInfo(view, self, (void *)words[0], size, 0, flags);
}

static void free_allocation(PyObject *self) {
  free(*(void **)PyArray_DATA(((Allocation *)self)->descriptor));
  Py_DECREF(((Allocation *)self)->descriptor);
  PyObject_Free(self);
}

static PyTypeObject allocation_type = {
  PyVarObject_HEAD_INIT(NULL, 0)
  .tp_name = "tilewright.Allocation",
  .tp_basicsize = sizeof(Allocation),
  .tp_dealloc = free_allocation,
  .tp_as_buffer = &(PyBufferProcs){get_allocation_buffer},
};

static PyObject *create_allocation(PyObject *descriptor, long long item_size) {
  if (PyType_Ready(&allocation_type)) return NULL;
  Allocation *allocation = PyObject_New(Allocation, &allocation_type);
  if (!allocation) return NULL;
  allocation->descriptor = (PyArrayObject *)Py_NewRef(descriptor);
  allocation->item_size = item_size;
  return (PyObject *)allocation;
}

static PyObject *read_shape(PyArrayObject *descriptor) {
  long long rank = PyArray_DIM(descriptor, 0) - 1, positions[rank];
  for (long long n = 0; n < rank; n++) positions[n] = n + 1;
  return create_size_tuple(positions, rank, PyArray_DATA(descriptor));
}

/* The registers that the operand at `index` refers to. */
#define INTEGER(index) integers[operands[index]]
#define OBJECT(index) objects[operands[index]]
#define ARRAY(index) ((PyArrayObject *)OBJECT(index))
#define SCALAR(index) scalars[operands[index]]
#define HAS_TYPE ((PyObject *)Py_TYPE(OBJECT(0)) == OBJECT(1))
#define REQUIRE(condition) do { if (!(condition)) goto decline; } while (0)
#define STORE_OBJECT(value) do { if (!(*next_object++ = (value))) goto cleanup; } while (0)

static PyObject *call_kernel(PyObject *self, PyObject *const *args, Py_ssize_t argument_count) {
  const Table *table = (const Table *)PyBytes_AS_STRING(PyTuple_GET_ITEM(self, TABLE));
  if (argument_count != table->parameter_count) Py_RETURN_NOTIMPLEMENTED;
  PyObject *constants = PyTuple_GET_ITEM(self, OBJECT_CONSTANTS), *result = NULL;
  Py_ssize_t constant_count = PyTuple_GET_SIZE(constants);
  /* The registers of constants and arguments hold borrowed references. */
  PyObject *object_registers[constant_count + table->object_count];
  PyObject **objects = object_registers + constant_count, **next_object = objects + argument_count;
  memcpy(object_registers, &PyTuple_GET_ITEM(constants, 0), constant_count * sizeof *objects);
  for (Py_ssize_t n = 0; n < argument_count; n++) objects[n] = args[n];
  long long integer_registers[table->integer_constant_count + table->integer_count];
  long long *integers = integer_registers + table->integer_constant_count, *next_integer = integers;
  memcpy(integer_registers, table->words, table->integer_constant_count * sizeof *integers);
  Scalar scalars[argument_count + 1];
  int has_overflow = 0;
  for (const long long *instruction = table->words + table->integer_constant_count;;) {
    Opcode opcode = instruction[0];
    long long operand_count = instruction[1];
    const long long *operands = instruction + 2;
    instruction = operands + operand_count;
    switch (opcode) {
    case CHECK_ARRAY: {
      int flags = NPY_ARRAY_ALIGNED | operands[5] * NPY_ARRAY_C_CONTIGUOUS
          | operands[6] * NPY_ARRAY_WRITEABLE;
      REQUIRE(HAS_TYPE && matches_layout(OBJECT(0), flags, operands[2], operands[3], operands[4]));
      break;
    }
    case UNBOX_BOOLEAN:
      REQUIRE(HAS_TYPE);
      SCALAR(2).boolean = OBJECT(0) == Py_True;
      break;
    case UNBOX_INTEGER:
      REQUIRE(HAS_TYPE && read_integer(OBJECT(0), &SCALAR(2).integer, operands[3]));
      break;
    case UNBOX_REAL:
      REQUIRE(HAS_TYPE);
      SCALAR(2).real = PyFloat_AS_DOUBLE(OBJECT(0));
      break;
    case UNBOX_COMPLEX:
      REQUIRE(HAS_TYPE);
      SCALAR(2).complex_value = PyComplex_AsCComplex(OBJECT(0));
      break;
    case UNBOX_BYTES: REQUIRE(HAS_TYPE && read_bytes(OBJECT(0), &SCALAR(2))); break;
    case CHECK_SHAPE:
      for (long long n = 1; n < operand_count; n++)
        REQUIRE(PyArray_DIM(ARRAY(0), n - 1) == INTEGER(n));
      break;
    case CHECK_INTEGER: REQUIRE(read_size(OBJECT(0)) == INTEGER(1)); break;
    case CHECK_CONDITION: REQUIRE(INTEGER(0) >= 0 || has_overflow); break;
    case CHECK_LAYOUT:
      REQUIRE(needs_layout(OBJECT(0), operands[1]));
      if (operands[1] && operands[2]) REQUIRE(has_distinct_elements(OBJECT(0)));
      break;
    case CHECK_STRIDE: REQUIRE(has_stride(OBJECT(0), operands[1], INTEGER(2))); break;
    case CHECK_NOT_EXCLUDED: REQUIRE(!is_excluded(OBJECT(0), integers, operands[1])); break;
    case CHECK_DISJOINT: {
      Extent extent = get_extent(OBJECT(0));
      for (long long n = 1; n < operand_count; n++)
        REQUIRE(are_disjoint(extent, get_extent(OBJECT(n))));
      break;
    }
    case END_CHECKS:
      REQUIRE(!PyErr_Occurred());
      if (!has_overflow && INTEGER(0) >= 0) break;
      PyErr_SetString(PyExc_MemoryError, "an array of the kernel needs more than 2**63 bytes");
      goto cleanup;
    case READ_SIZE: {
      long long size = operands[1] < 0 ? read_size(OBJECT(0)) : PyArray_DIM(ARRAY(0), operands[1]);
      REQUIRE(operands[2] <= size && size <= operands[3]);
      *next_integer++ = size;
      break;
    }
    case READ_STRIDE: *next_integer++ = get_stride(OBJECT(0), operands[1]); break;
    case READ_ELEMENT: *next_integer++ = ((long long *)PyArray_DATA(ARRAY(0)))[operands[1]]; break;
    case ADD: has_overflow |= __builtin_add_overflow(INTEGER(0), INTEGER(1), next_integer++); break;
    case MULTIPLY:
      has_overflow |= __builtin_mul_overflow(INTEGER(0), INTEGER(1), next_integer++);
      break;
    case FLOOR_DIVIDE: *next_integer++ = floor_divide(INTEGER(0), INTEGER(1)); break;
    case MINIMUM: *next_integer++ = Py_MIN(INTEGER(0), INTEGER(1)); break;
    case MAXIMUM: *next_integer++ = Py_MAX(INTEGER(0), INTEGER(1)); break;
    case BOX_INTEGER: STORE_OBJECT(PyLong_FromLongLong(INTEGER(0))); break;
    case CREATE_SIZE_TUPLE:
      STORE_OBJECT(create_size_tuple(operands, operand_count, integers));
      break;
    case CREATE_TUPLE: STORE_OBJECT(create_tuple(operands, operand_count, objects)); break;
    case SELECT_IF_LESS:
      STORE_OBJECT(Py_NewRef(INTEGER(0) < operands[1] ? OBJECT(2) : OBJECT(3)));
      break;
    case CALL: STORE_OBJECT(call_function(operands, operand_count, objects)); break;
    case GET_ELEMENT: STORE_OBJECT(get_element(OBJECT(0), OBJECT(1), OBJECT(2))); break;
    case CREATE_ALLOCATION: STORE_OBJECT(create_allocation(OBJECT(0), operands[1])); break;
    case READ_SHAPE: STORE_OBJECT(read_shape(ARRAY(0))); break;
    case RUN: {
      State *state = PyCapsule_GetPointer(PyTuple_GET_ITEM(self, STATE), NULL);
      if (!run_kernel(state, operands, operand_count, scalars, integers, objects)) goto cleanup;
      break;
    }
    case RETURN:
      result = Py_NewRef(OBJECT(0));
      goto cleanup;
    }
  }
decline:
  PyErr_Clear();
  result = Py_NewRef(Py_NotImplemented);
cleanup:
  while (next_object > objects + argument_count) Py_XDECREF(*--next_object);
  return result;
}

static void free_state(PyObject *capsule) {
  State *state = PyCapsule_GetPointer(capsule, NULL);
  free(state->free_scratch.memory);
  free(state);
}

/* bind(run_address, prepared_address, table, objects, owner) returns the kernel's caller. */
static PyObject *bind_kernel(PyObject *module, PyObject *args) {
  static PyMethodDef method = {"call", (PyCFunction)(void *)call_kernel, METH_FASTCALL};
  unsigned long long run, prepared;
  PyObject *table, *objects, *owner;
  if (!PyArg_ParseTuple(args, "KKSO!O", &run, &prepared, &table, &PyTuple_Type, &objects, &owner))
    return NULL;
  State *state = malloc(sizeof *state);
  if (!state) return PyErr_NoMemory();
  *state = (State){(RunFunction)run, (void *)prepared};
  PyObject *capsule = PyCapsule_New(state, NULL, free_state);
  PyObject *self = Py_BuildValue("(NOOO)", capsule, table, objects, owner);
  PyObject *function = self ? PyCFunction_New(&method, self) : NULL;
  Py_XDECREF(self);
  return function;
}

PyMODINIT_FUNC PyInit_caller(void) {
  static PyMethodDef methods[] = {{"bind", bind_kernel, METH_VARARGS}, {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "caller", NULL, 0, methods};
  return PyModuleDef_Init(&module);
}
