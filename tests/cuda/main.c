/* Arguments: a built library, the number of arrays, and the sizes of the arrays, the scalars and
   the scratch. It reads their contents, launches, and writes the arrays and the status. Each has
   an allocation of its own exact size, for AddressSanitizer. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW), *buffers[argc];
  if (!library) return fputs(dlerror(), stderr), 1;
  int (*prepare)() = dlsym(library, "tw_prepare"), (*launch)() = dlsym(library, "tw_launch");
  int array_count = atoi(argv[2]);
  argv += 3, argc -= 3;
  for (int n = 0; n < argc; n++) {
    long size = atol(argv[n]);
    if (posix_memalign(&buffers[n], 16, size ? size : 16)) return 1;
    fread(buffers[n], 1, size, stdin);
  }
  if (prepare(0)) return 1;
  int status = launch(buffers, buffers + array_count, buffers[argc - 1], 0);
  for (int n = 0; n < array_count; n++) fwrite(buffers[n], 1, atol(argv[n]), stdout);
  fwrite(&status, sizeof status, 1, stdout);
}
