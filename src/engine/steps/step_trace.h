#pragma once

#include <filesystem>
#include <fstream>
#include <span>
#include <string_view>

#include "base/types.h"
#include "engine/steps/step.h"

namespace estafet {

// Writes each step and its layers in the Trace Event format, which Perfetto opens, also after a crash.
class StepTrace {
 public:
  // Throws if the file cannot be written.
  StepTrace(const std::filesystem::path& path, Time origin);
  StepTrace(const StepTrace&) = delete;
  StepTrace& operator=(const StepTrace&) = delete;
  ~StepTrace();

  void record(const Step& step, Time start, std::span<const Time> layer_ends, Time end);

 private:
  void write_event(std::string_view name, Time start, Time end, std::string_view arguments = {});

  std::ofstream file_;
  Time origin_;
};

}  // namespace estafet
