// Holds a producer to its share of the memory's rate. Otherwise the SMs that the memory serves best end early, and
// the others cannot keep it busy. One that has fallen behind waits for nothing, and has its whole ring to catch up.
#pragma once
#include "types.cuh"

class Pace {
 public:
  // A `step_ns` of 0 never waits.
  __device__ explicit Pace(u32 step_ns) : step_ns_(step_ns) {}

  // After each step's loads, until the next are due.
  __device__ __forceinline__ void wait() {
    if (!step_ns_) return;
    if (!started_) due_ns_ = now_ns() - kAheadNs + step_ns_, started_ = true;
    due_ns_ += step_ns_;
    while (due_ns_ - now_ns() < 2 * step_ns_) {
    }
  }

 private:
  static constexpr u32 kAheadNs = 1700;  // by which loads may run ahead of the rate, to cover their latency

  static __device__ __forceinline__ u32 now_ns() {
    u32 now;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now)::"memory");
    return now;
  }

  const u32 step_ns_;
  u32 due_ns_ = 0;
  bool started_ = false;
};
