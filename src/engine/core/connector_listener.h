#pragma once

#include <functional>
#include <optional>

#include "engine/core/job.h"

namespace estafet {

using TimeSource = std::function<Time()>;

// A connector moves KV between an engine's sequences and somewhere else. It tells this of what concerns more than
// itself.
class ConnectorListener {
 public:
  virtual ~ConnectorListener() = default;

  virtual void on_job_failed(Job& job, Error error) = 0;
  // Nobody will collect the prompt, so it need not run.
  virtual void on_offer_unwanted(Job& job) = 0;
  virtual void on_pages_taken(SequenceId sequence) = 0;
  virtual void on_foreign_arithmetic() = 0;
};

}  // namespace estafet
