/* A fake cuBLAS that follows the documentation: column-major, with the same argument checks. */
#define INVALID_VALUE 7
#define GEMM(name, T) \
  int name(void *handle, int ta, int tb, int m, int n, int k, const T *alpha, const T *A, int lda, \
           long long sa, const T *B, int ldb, long long sb, const T *beta, T *C, int ldc, \
           long long sc, int count) { \
    if (!handle || lda < (ta ? k : m) || ldb < (tb ? n : k) || ldc < m) return INVALID_VALUE; \
    for (; count--; A += sa, B += sb, C += sc) \
      for (long i = 0; i < m; i++) \
        for (long j = 0; j < n; j++) { \
          T sum = 0; \
          for (long l = 0; l < k; l++) \
            sum += A[ta ? l + i * lda : i + l * lda] * B[tb ? j + l * ldb : l + j * ldb]; \
          C[i + j * ldc] = *alpha * sum + *beta * C[i + j * ldc]; \
        } \
    return 0; \
  }

GEMM(cublasSgemmStridedBatched, float)
GEMM(cublasDgemmStridedBatched, double)
int cublasCreate_v2(void **handle) { return *handle = handle, 0; }
int cublasSetStream_v2(void *handle, void *stream) { return 0; }
