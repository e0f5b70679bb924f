// One work-item counts CHUNK values into COPIES tables of its own, and adds those to the result atomically.
// Several tables keep equal neighbours from waiting for each other's store.
__kernel void histogram(__global const int* values, __global int* counts, int n, int bins, __local int* own) {
  for (int i = 0; i < COPIES * bins; i++) own[i] = 0;
  const long first = get_global_id(0) * CHUNK, end = min(first + CHUNK, (long)n);
  for (long i = first; i < end; i++) own[i % COPIES * bins + values[i]]++;
  for (int bin = 0; bin < bins; bin++) {
    int count = 0;
    for (int copy = 0; copy < COPIES; copy++) count += own[copy * bins + bin];
    atomic_add(counts + bin, count);
  }
}
