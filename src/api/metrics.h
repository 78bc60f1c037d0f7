#pragma once

#include <memory>
#include <string>

#include "engine/engine.h"
#include "engine/observer.h"

namespace estafet {

struct MetricsOptions {
  std::string model_name;
  int max_model_len = 0;
  int block_size = 16;
  bool prefix_caching = true;
};

// The engine's counters and histograms under vLLM's names. Any thread may call it.
class Metrics final : public EngineObserver {
 public:
  explicit Metrics(const MetricsOptions& options);
  ~Metrics() override;

  void count(EngineCounter counter, int64_t amount) override;
  void on_first_token(Duration since_arrival) override;
  void on_next_token(Duration since_last) override;
  void on_choice_finished(const FinishedChoice& choice) override;
  void on_transfer_finished(const FinishedTransfer& transfer) override;

  // Once for each prompt whose choices have all finished.
  void on_prompt_finished(int choices, int most_generated_tokens);

  // Prometheus text, with the gauges taken from `status`.
  std::string render(const EngineStatus& status);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace estafet
