#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/observer.h"

namespace estafet {

// Where one rank's KV events go. A port is 0 unless it is bound here.
struct EventOutlet {
  BlockEventSink sink;
  int port = 0;
  int replay_port = 0;
};

struct MetricsOptions {
  std::string model_name;
  int max_model_len = 0;
  int block_size = 16;
  bool prefix_caching = true;
  int max_adapters = 0;
  int ranks = 1;                           // of data parallelism
  std::vector<EventOutlet> event_outlets;  // by rank, or none
};

// The engines' counters and histograms under vLLM's names, with each rank's `engine` label. Any thread may call it.
class Metrics {
 public:
  explicit Metrics(const MetricsOptions& options);
  ~Metrics();

  // For the engine of one data-parallel rank.
  EngineObserver& rank(int index);

  // Once for each prompt whose choices have all finished.
  void on_prompt_finished(int rank, int choices, int most_generated_tokens);

  // Prometheus text, with the gauges taken from each rank's status.
  std::string render(std::span<const EngineStatus> statuses);

 private:
  struct Series;
  struct AllSeries;
  std::unique_ptr<AllSeries> all_;
};

}  // namespace estafet
