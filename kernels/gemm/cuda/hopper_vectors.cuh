// The scales and the bias of a consumer's part of a tile, in shared memory. They are copied there while the tile is
// multiplied, so that the epilogue neither waits for memory nor tests for edges.
#pragma once
#include "hopper_schedule.cuh"

constexpr bool kHasVectors = kFused && (kScale == Scale::tensor || kScale == Scale::row || BIAS);

// Rows and Columns are those of C. With SwiGLU there is a vector of Columns for each half.
template <int Rows, int Columns>
struct EpilogueVectors {
  static constexpr int kHalves = 1 + kGated;
  static constexpr int kScalesOfA = kScale == Scale::row ? Rows : kScale == Scale::tensor ? 2 : 0;
  static constexpr int kScalesOfB = kScale == Scale::row ? kHalves * Columns : kScalesOfA;
  static_assert(!kHasVectors || 4 * (kScalesOfA + kScalesOfB) + 2 * BIAS * kHalves * Columns <= VECTOR_BYTES,
                "the header has room for them");

  u32 address;
  int consumer;

  __device__ EpilogueVectors(SharedLayout shared, int consumer)
      : address(shared.epilogue() - (consumer + 1) * VECTOR_BYTES), consumer(consumer) {}

  // `from` is at the first element. What lies outside C has no meaning.
  __device__ __forceinline__ void fetch(const Epilogue& from) const {
    if constexpr (kHasVectors && PERSISTENT)
      barrier_sync(kStaging + consumer, 128);  // the last tile's are no longer read
    if constexpr (kScale == Scale::tensor) copy<1>(address, from.scale_a, 1), copy<1>(of_b(), from.scale_b, 1);
    if constexpr (kScale == Scale::row) copy<Rows>(address, from.scale_a, from.rows);
#pragma unroll
    for (u32 half = 0; half < kHalves; ++half) {
      if (kScale == Scale::row) copy<Columns>(of_b() + 4 * half * Columns, from.scale_b + half * from.n, from.columns);
      if (BIAS) copy<Columns>(bias() + 2 * half * Columns, from.bias + half * from.n, from.columns);
    }
    if constexpr (kHasVectors) cp_async_commit();
  }

  // Waits for them, and returns them as seen from the first element.
  __device__ __forceinline__ Epilogue arrived() const {
    if constexpr (kHasVectors) cp_async_wait<0>(), barrier_sync(kStaging + consumer, 128);
    return {pointer<float>(address), pointer<float>(of_b()), pointer<RESULT>(bias()), nullptr, Rows, Columns, Columns};
  }

 private:
  __device__ u32 of_b() const { return address + 4 * kScalesOfA; }
  __device__ u32 bias() const { return of_b() + 4 * kScalesOfB; }

  template <class T>
  static __device__ __forceinline__ const T* pointer(u32 address) {
    return static_cast<const T*>(__builtin_assume_aligned(__cvta_shared_to_generic(address), 8));
  }

  template <int Count, class T>
  static __device__ __forceinline__ void copy(u32 to, const T* from, int existing) {
    constexpr int kPerWord = 4 / sizeof(T);
#pragma unroll
    for (int round = 0; round < Count; round += 128 * kPerWord) {
      const int i = round + threadIdx.x % 128 * kPerWord;
      if (i >= Count) break;
      if (kPerWord > 1 && existing - i == 1) {  // a copy of the whole word would reach past the end
        *static_cast<T*>(__cvta_shared_to_generic(to + i * sizeof(T))) = from[i];
      } else {
        cp_async<4>(to + i * sizeof(T), from + i, i < existing ? 4 : 0);
      }
    }
  }
};
