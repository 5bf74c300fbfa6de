/* The fast path of a call: checks the guards of sources/guards.py, and selects a built variant.
   dispatcher.py handles every other case. A call's values are its arguments, or the leaves of
   structured ones, followed by the captured scalars and arrays. */
#include <Python.h>
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>

/* The items of the tuple that `create` takes. ACTIVE is the list of states to try. */
enum { ACTIVE, REFRESH, UNBOUND, ARRAY_TYPE };
/* The fields of `_State`, `Guard`, `Pattern` and `DispatchEntry`. */
enum { GUARDS, LEAF_COUNT, POSITIONAL_COUNT, BIND_ARGUMENTS, CALL_CACHED_VARIANT, TABLES, LATEST,
       SCANNED_ENTRIES, OBJECTS, PATTERNS, WRITE_BACK };
enum { OWNER, KEY, PATTERN };
enum { EXPECTED, ITEMS, ALIAS };
enum { NATIVE, PASSED_INDICES, CONSTANT_INDICES, CONSTANT_VALUES, BUILD_RESULT };
enum { STACK_VALUE_COUNT = 64 };

#define ITEM PyTuple_GET_ITEM
#define SIZE PyTuple_GET_SIZE
#define INTEGER(tuple, index) PyLong_AsSsize_t(ITEM(tuple, index))

/* Returns a borrowed reference. */
static PyObject *read_variable(PyObject *owner, PyObject *key, PyObject *unbound) {
  if (PyFunction_Check(owner)) {
    Py_ssize_t index = PyLong_AsSsize_t(key);
    PyObject *value = index == 0 ? PyFunction_GET_CODE(owner)
        : index == 1 ? PyFunction_GET_DEFAULTS(owner) : PyFunction_GET_KW_DEFAULTS(owner);
    return value ? value : Py_None;
  }
  PyObject *value;
  if (PyType_Check(owner)) {
    PyTypeObject *type = (PyTypeObject *)owner;
    if (PyLong_Check(key)) return PyLong_AsSsize_t(key) ? type->tp_mro : type->tp_dict;
    value = PyDict_GetItemWithError(type->tp_dict, key);
  } else {
    value = PyCell_Check(owner) ? PyCell_GET(owner) : PyDict_GetItemWithError(owner, key);
  }
  return value ? value : unbound;
}

/* A match appends a new reference to each leaf at `end`. `objects` is a list that has the mutable
   objects among the arguments, from index 1. */
typedef struct { PyObject **end, *objects; int is_argument; } Match;

static int match_structure(PyObject *value, PyObject *pattern, Match *match);

static inline int match_pattern(PyObject *value, PyObject *pattern, Match *match) {
  PyObject *expected = ITEM(pattern, EXPECTED), *items = ITEM(pattern, ITEMS);
  if (items == Py_None) return value == expected;
  if (items != Py_True) return match_structure(value, pattern, match);
  if ((PyObject *)Py_TYPE(value) != expected) return 0;
  *match->end++ = Py_NewRef(value);
  return 1;
}

static int match_alias(PyObject *value, Py_ssize_t expected_index, Match *match) {
  Py_ssize_t index = PyList_GET_SIZE(match->objects) - 1;
  while (index && PyList_GET_ITEM(match->objects, index) != value) index--;
  if (index || expected_index > 0) return index == expected_index;
  return !match->is_argument || !PyList_Append(match->objects, value);
}

static int match_dict(PyObject *value, PyObject *patterns, Match *match) {
  if (PyDict_GET_SIZE(value) != PyDict_GET_SIZE(patterns)) return 0;
  PyObject *key, *item, *expected_key, *pattern;
  for (Py_ssize_t n = 0, m = 0; PyDict_Next(patterns, &m, &expected_key, &pattern);) {
    if (!PyDict_Next(value, &n, &key, &item)) return 0;
    if (Py_TYPE(key) != Py_TYPE(expected_key)
        || PyObject_RichCompareBool(key, expected_key, Py_EQ) != 1) return 0;
    if (!match_pattern(item, pattern, match)) return 0;
  }
  return 1;
}

/* An exception is a mismatch. The slow path raises it again if it matters. */
static int match_structure(PyObject *value, PyObject *pattern, Match *match) {
  PyObject *expected = ITEM(pattern, EXPECTED), *items = ITEM(pattern, ITEMS);
  if (ITEM(pattern, ALIAS) != Py_None && !match_alias(value, INTEGER(pattern, ALIAS), match))
    return PyErr_Clear(), 0;
  if (items == Py_False) return 1;
  if (items == Py_Ellipsis)
    return PyObject_RichCompareBool(value, expected, Py_EQ) == 1 || (PyErr_Clear(), 0);
  if ((PyObject *)Py_TYPE(value) != expected) return 0;
  if (PyDict_Check(items)) return match_dict(value, items, match);
  if (PyTuple_Check(items)) {
    for (Py_ssize_t n = 0; n < SIZE(items); n++)
      if (Py_SIZE(value) != SIZE(items)
          || !match_pattern(PySequence_Fast_GET_ITEM(value, n), ITEM(items, n), match)) return 0;
    return Py_SIZE(value) == SIZE(items);
  }
  for (Py_ssize_t n = 0; n < PyList_GET_SIZE(items); n++) {
    PyObject *pair = PyList_GET_ITEM(items, n), *part = PyObject_CallOneArg(ITEM(pair, 0), value);
    int is_match = part && match_pattern(part, ITEM(pair, 1), match);
    Py_XDECREF(part);
    if (!is_match) return PyErr_Clear(), 0;
  }
  return 1;
}

static int match_arguments(PyObject *const *args, Py_ssize_t count, PyObject *patterns,
                           Match *match) {
  int is_match = match->is_argument = count == SIZE(patterns);
  for (Py_ssize_t n = 0; is_match && n < count; n++)
    is_match = match_pattern(args[n], ITEM(patterns, n), match);
  match->is_argument = 0;
  return is_match;
}

static int check_guards(PyObject *guards, PyObject *unbound, Match *match) {
  for (Py_ssize_t n = 0; n < SIZE(guards); n++) {
    PyObject *guard = ITEM(guards, n);
    PyObject *value = read_variable(ITEM(guard, OWNER), ITEM(guard, KEY), unbound);
    if (!match_pattern(value, ITEM(guard, PATTERN), match)) return 0;
  }
  return 1;
}

static int have_same_layout(PyArrayObject *a, PyArrayObject *b) {
  PyArray_Descr *x = PyArray_DESCR(a), *y = PyArray_DESCR(b);
  int rank = PyArray_NDIM(a);
  return x->kind == y->kind && x->elsize == y->elsize && rank == PyArray_NDIM(b)
      && (!rank || !memcmp(PyArray_DIMS(a), PyArray_DIMS(b), rank * sizeof(npy_intp)));
}

/* `a` and `b` are NumPy scalars of one type. */
static int have_same_bytes(PyObject *a, PyObject *b) {
  Py_buffer x = {0}, y = {0};
  int is_same = !PyObject_GetBuffer(a, &x, PyBUF_SIMPLE) && !PyObject_GetBuffer(b, &y, PyBUF_SIMPLE)
      && x.len == y.len && !memcmp(x.buf, y.buf, x.len);
  PyBuffer_Release(&x);
  PyBuffer_Release(&y);
  PyErr_Clear();
  return is_same;
}

/* Stricter than ==, for which 1 is 1.0 and True, and 0.0 is -0.0.
   Arrays are compared by dtype and shape only. */
static int is_same_constant(PyObject *a, PyObject *b, PyObject *array_type) {
  if (a == b) return 1;
  if (Py_TYPE(a) != Py_TYPE(b)) return 0;
  if (PyFloat_Check(a) || PyComplex_Check(a)) {
    Py_complex x = PyComplex_AsCComplex(a), y = PyComplex_AsCComplex(b);
    return !memcmp(&x, &y, sizeof x);
  }
  if ((PyObject *)Py_TYPE(a) == array_type)
    return have_same_layout((PyArrayObject *)a, (PyArrayObject *)b);
  if (PyObject_CheckBuffer(a)) return have_same_bytes(a, b);
  if (!PyTuple_Check(a)) return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  if (SIZE(a) != SIZE(b)) return 0;
  for (Py_ssize_t n = 0; n < SIZE(a); n++)
    if (!is_same_constant(ITEM(a, n), ITEM(b, n), array_type)) return 0;
  return 1;
}

static inline size_t mix_hash(size_t hash, size_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

/* Hashes the type of each value, and the dtype and shape of each array. */
static size_t hash_types(PyObject *const *values, Py_ssize_t count, PyObject *array_type) {
  size_t hash = 0;
  for (Py_ssize_t n = 0; n < count; n++) {
    hash = mix_hash(hash, (size_t)Py_TYPE(values[n]));
    if ((PyObject *)Py_TYPE(values[n]) != array_type) continue;
    PyArrayObject *array = (PyArrayObject *)values[n];
    hash = mix_hash(hash, PyArray_DESCR(array)->type_num);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
      hash = mix_hash(hash, PyArray_DIM(array, axis));
  }
  return hash;
}

/* A collision costs only the slow path, since an entry checks every value. */
static PyObject *create_key(size_t hash, PyObject *const *values, PyObject *constant_indices,
                            PyObject *array_type) {
  for (Py_ssize_t n = 0; n < SIZE(constant_indices); n++) {
    PyObject *value = values[INTEGER(constant_indices, n)];
    Py_hash_t value_hash = (PyObject *)Py_TYPE(value) == array_type ? 0 : PyObject_Hash(value);
    if (value_hash == -1) PyErr_Clear();
    hash = mix_hash(hash, value_hash);
  }
  return PyLong_FromSize_t(hash);
}

/* Returns NotImplemented unless `entry` was built for `values`.
   `arguments` is a buffer for the values that the native function takes.
   `values[-1]` is the list of the call's objects. */
static PyObject *call_entry(PyObject *entry, PyObject *const *values, PyObject **arguments,
                            PyObject *array_type) {
  PyObject *indices = ITEM(entry, CONSTANT_INDICES), *constants = ITEM(entry, CONSTANT_VALUES);
  for (Py_ssize_t n = 0; n < SIZE(indices); n++)
    if (!is_same_constant(values[INTEGER(indices, n)], ITEM(constants, n), array_type))
      Py_RETURN_NOTIMPLEMENTED;
  indices = ITEM(entry, PASSED_INDICES);
  for (Py_ssize_t n = 0; n < SIZE(indices); n++) arguments[n] = values[INTEGER(indices, n)];
  PyObject *result = PyObject_Vectorcall(ITEM(entry, NATIVE), arguments, SIZE(indices), NULL);
  PyObject *build_result = ITEM(entry, BUILD_RESULT);
  if (build_result != Py_None && result && result != Py_NotImplemented)
    Py_SETREF(result, PyObject_CallFunctionObjArgs(build_result, result, values[-1], NULL));
  return result;
}

/* Other threads may change the state's lists and tables while a kernel runs, so this holds
   references. LATEST and TABLES have only variants of fixed sizes, which take precedence. */
static PyObject *call_variant(PyObject *state, PyObject *const *values, Py_ssize_t count,
                              PyObject **arguments, PyObject *array_type) {
  PyObject *latest = ITEM(state, LATEST), *tables = ITEM(state, TABLES);
  PyObject *entry = Py_NewRef(PyList_GET_ITEM(latest, 0));
  PyObject *result = entry == Py_None ? Py_NewRef(Py_NotImplemented)
                                      : call_entry(entry, values, arguments, array_type);
  Py_DECREF(entry);
  if (result != Py_NotImplemented) return result;
  Py_DECREF(result);
  /* There is one table for each set of compile-time constant indices. */
  size_t hash = hash_types(values, count, array_type);
  PyObject *constant_indices, *table;
  for (Py_ssize_t position = 0; PyDict_Next(tables, &position, &constant_indices, &table);) {
    PyObject *key = create_key(hash, values, constant_indices, array_type);
    if (!key) return NULL;
    entry = Py_XNewRef(PyDict_GetItemWithError(table, key));
    Py_DECREF(key);
    if (!entry) continue;
    result = call_entry(entry, values, arguments, array_type);
    if (result != Py_NotImplemented) {
      PyList_SetItem(latest, 0, entry);
      return result;
    }
    Py_DECREF(result);
    Py_DECREF(entry);
  }
  PyObject *scanned_entries = ITEM(state, SCANNED_ENTRIES);
  for (Py_ssize_t n = 0; n < PyList_GET_SIZE(scanned_entries); n++) {
    entry = Py_NewRef(PyList_GET_ITEM(scanned_entries, n));
    result = call_entry(entry, values, arguments, array_type);
    Py_DECREF(entry);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
  }
  return PyObject_Vectorcall(ITEM(state, CALL_CACHED_VARIANT), values - 1, count + 1, NULL);
}

/* Calls `function` after a kernel, and keeps the kernel's `result` or its exception. */
static PyObject *write_back(PyObject *function, PyObject *const *values, Py_ssize_t count,
                            PyObject *result) {
  PyObject *error = PyErr_GetRaisedException();
  PyObject *status = PyObject_Vectorcall(function, values - 1, count + 1, NULL);
  if (!status) Py_CLEAR(result);
  Py_XDECREF(status);
  if (error) PyErr_SetRaisedException(error);
  return result;
}

/* Returns NotImplemented if a guard fails, or if no variant has been built for the call. */
static PyObject *call_guarded(PyObject *self, PyObject *state, PyObject *const *args,
                              Py_ssize_t count) {
  PyObject *patterns = ITEM(state, PATTERNS), *objects = ITEM(state, OBJECTS);
  int is_structured = patterns != Py_None;
  Py_ssize_t borrowed_count = is_structured ? 0 : count;
  Py_ssize_t value_count = borrowed_count + INTEGER(state, LEAF_COUNT);
  if (is_structured && !(objects = PyList_GetSlice(objects, 0, 1))) return NULL;
  PyObject *stack[1 + 2 * STACK_VALUE_COUNT], *result = NULL;
  PyObject **buffer = value_count <= STACK_VALUE_COUNT
      ? stack : PyMem_New(PyObject *, 1 + 2 * value_count);
  if (buffer) {
    PyObject **values = buffer + 1;
    values[-1] = objects;
    for (Py_ssize_t n = 0; n < borrowed_count; n++) values[n] = args[n];
    Match match = {values + borrowed_count, objects};
    result = (!is_structured || match_arguments(args, count, patterns, &match))
            && check_guards(ITEM(state, GUARDS), ITEM(self, UNBOUND), &match)
        ? call_variant(state, values, value_count, values + value_count, ITEM(self, ARRAY_TYPE))
        : Py_NewRef(Py_NotImplemented);
    if (ITEM(state, WRITE_BACK) != Py_None && result != Py_NotImplemented)
      result = write_back(ITEM(state, WRITE_BACK), values, value_count, result);
    while (match.end > values + borrowed_count) Py_DECREF(*--match.end);
    if (buffer != stack) PyMem_Free(buffer);
  } else {
    PyErr_NoMemory();
  }
  if (is_structured) Py_DECREF(objects);
  return result;
}

static PyObject *call_with_state(PyObject *self, PyObject *state, PyObject *args,
                                 PyObject *kwargs) {
  if (!(kwargs && PyDict_GET_SIZE(kwargs)) && SIZE(args) == INTEGER(state, POSITIONAL_COUNT))
    return call_guarded(self, state, PySequence_Fast_ITEMS(args), SIZE(args));
  PyObject *bound = PyObject_CallFunctionObjArgs(ITEM(state, BIND_ARGUMENTS), args, kwargs, NULL);
  if (bound) {
    Py_SETREF(bound, call_guarded(self, state, PySequence_Fast_ITEMS(bound), SIZE(bound)));
    return bound;
  }
  if (!PyErr_ExceptionMatches(PyExc_TypeError)) return NULL;
  /* The function may have been given other parameters or defaults since the snapshot. */
  PyErr_Clear();
  Py_RETURN_NOTIMPLEMENTED;
}

static PyObject *dispatch_call(PyObject *self, PyObject *args, PyObject *kwargs) {
  PyObject *states = ITEM(self, ACTIVE);
  for (Py_ssize_t n = 0; n < PyList_GET_SIZE(states); n++) {
    PyObject *state = Py_NewRef(PyList_GET_ITEM(states, n));
    PyObject *result = call_with_state(self, state, args, kwargs);
    Py_DECREF(state);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
  }
  return PyObject_Call(ITEM(self, REFRESH), args, kwargs);
}

/* create(active, refresh, unbound, array_type) returns the dispatch function of a kernel. */
static PyObject *create_dispatcher(PyObject *module, PyObject *args) {
  static PyMethodDef method = {"call", (PyCFunction)(void *)dispatch_call,
                               METH_VARARGS | METH_KEYWORDS,
                               "call($self, /, *args, **kwargs)\n--\n\n"};
  return PyCFunction_New(&method, args);
}

/* compute_key(values, constant_indices, array_type) returns the key of an entry in its table. */
static PyObject *compute_key(PyObject *module, PyObject *args) {
  PyObject *const *values = PySequence_Fast_ITEMS(ITEM(args, 0));
  size_t hash = hash_types(values, SIZE(ITEM(args, 0)), ITEM(args, 2));
  return create_key(hash, values, ITEM(args, 1), ITEM(args, 2));
}

PyMODINIT_FUNC PyInit_dispatch(void) {
  static PyMethodDef methods[] = {
      {"create", create_dispatcher, METH_VARARGS}, {"compute_key", compute_key, METH_VARARGS}, {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "dispatch", NULL, 0, methods};
  return PyModuleDef_Init(&module);
}
