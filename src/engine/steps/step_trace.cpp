#include "engine/steps/step_trace.h"

#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace estafet {

StepTrace::StepTrace(const std::filesystem::path& path, Time origin) : file_(path), origin_(origin) {
  file_ << R"([{"name":"thread_name","ph":"M","pid":1,"tid":1,"args":{"name":"steps"}})" << std::flush;
  if (!file_) fail(ErrorKind::kUnavailable, "cannot write the trace to {}: {}", path.string(), system_error_text());
}

StepTrace::~StepTrace() { file_ << "]\n"; }

void StepTrace::record(const Step& step, Time start, std::span<const Time> layer_ends, Time end) {
  if (!file_) return;
  int tokens = 0;
  int64_t context = 0;
  for (const StepEntry& entry : step.entries) {
    tokens += entry.chunk.size();
    context += entry.chunk.end;
  }
  write_event("step", start, end,
              fmt::format(R"("sequences":{},"tokens":{},"context_tokens":{})", step.entries.size(), tokens, context));
  for (size_t layer = 0; layer < layer_ends.size(); ++layer) {
    write_event(fmt::format("layer {}", layer), std::exchange(start, layer_ends[layer]), layer_ends[layer]);
  }
  write_event("logits and sampling", start, end);
  if (!file_.flush()) log_warning("the trace ends here, because it cannot be written: {}", system_error_text());
}

void StepTrace::write_event(std::string_view name, Time start, Time end, std::string_view arguments) {
  const auto microseconds = [&](Time time) { return (time - origin_) / std::chrono::microseconds(1); };
  file_ << ",\n"
        << fmt::format(R"({{"name":"{}","ph":"X","pid":1,"tid":1,"ts":{},"dur":{},"args":{{{}}}}})", name,
                       microseconds(start), microseconds(end) - microseconds(start), arguments);
}

}  // namespace estafet
