#pragma once

#include <string>

namespace estafet {

// What this machine's cores and memory can do, whatever ESTAFET_CPU_ISA says. A multiply-add is two FLOP.
struct Roofline {
  std::string instruction_set;
  int threads = 0;
  double float32_flops = 0;   // a second, over all threads
  double bfloat16_flops = 0;  // the better of the native bfloat16 product, if there is one, and float32
  // Of the exact integer sequences, which are one instruction where the CPU has a dot product or a matrix unit.
  double int8_ops = 0;
  double int4_ops = 0;
  double read_bytes_per_second = 0;
  // The median, not the best, of the same readings. It is far lower where other machines share the memory.
  double typical_read_bytes_per_second = 0;
  bool is_gpu = false;  // the first two are then its name and its multiprocessors, and what it does not run is 0
};

// Runs `threads` pinned threads for a few seconds, and keeps the best of several runs of each measurement.
// Other load on the machine lowers the result.
Roofline measure_roofline(int threads);

}  // namespace estafet
