// Runs token ids through a checkpoint without an engine, and prints each next token's logprob as JSON.
//
//   model_probe '{"folder": "...", "tokens": [...], "chunk": 7, "tp": 2}'
//
// The cache starts out full of NaN. Beside the sequence runs a second one, which must not disturb it. Each chunk also
// runs `overshoot` wrong tokens that are then taken back, as rejected drafts are. Pages behind a window are gone.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "base/json.h"
#include "model/registry.h"
#include "thread_ranks.h"

namespace estafet {
namespace {

constexpr int kStatePages = 3;

// One sequence's pages, in descending order, so that no kernel can rely on their being neighbours.
struct Pages {
  Pages(PageId first, int count, const CacheLayout& cache)
      : layout(cache), first_state(first), tables(cache.pools.size(), PageTable(count)) {
    for (PageTable& table : tables) std::iota(table.rbegin(), table.rend(), first + kStatePages);
  }

  // The state after `kept` tokens is the one that the next entry starts from.
  BatchEntry entry(int position, int kept, int overshoot) {
    for (int pool = 0; pool < count_of(tables); ++pool) {
      std::fill_n(tables[pool].begin(), layout.live_pages(pool, position).begin, kNoPage);
    }
    const PageId start = position == 0 ? kNoPage : state;
    if (overshoot > 0) state = state == first_state ? first_state + 1 : first_state;
    saves = {{position + kept, state}};
    if (overshoot > 0) saves.push_back({position + kept + overshoot, first_state + 2});
    return {position, kept + overshoot, tables, start, saves};
  }

  const CacheLayout& layout;
  PageId first_state;
  PageId state = first_state;
  std::vector<PageTable> tables;
  std::vector<StateSave> saves;
};

std::vector<Sample> run_step(Model& model, const Batch& batch, std::span<const SampleRow> rows) {
  model.forward(batch, {});
  if (!rows.empty()) model.sample(rows);
  return model.queue().finish_step()->wait();
}

CpuOptions backend_options(const Json& job) {
  CpuOptions options{.threads = job.value("threads", 1),
                     .dtype = job.value("dtype", "float32") == "float32" ? DType::kFloat32 : DType::kBFloat16,
                     .instruction_set = job.value("isa", ""),
                     .float8_cache = job.value("fp8_cache", false)};
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    if (job.value("quantization", "") == name_of(quantization)) options.quantization = quantization;
  }
  return options;
}

Json run_rank(const Json& job, const Sharding& sharding, const Peers& peers) {
  const std::string folder = job.at("folder");
  const auto tokens = job.at("tokens").get<std::vector<TokenId>>();
  const int chunk = job.value("chunk", count_of(tokens));
  const int overshoot = job.value("overshoot", 0);
  const int block_size = job.value("block_size", 16);

  const auto backend = make_cpu_backend(backend_options(job));
  const ModelConfig config = read_model_config(folder, nullptr);
  const auto weights =
      job.value("dummy", false) ? make_dummy_weights(config.scheme) : open_safetensors(folder, config.scheme);
  const LoadedModel loaded = load_model(config, *weights, *backend, sharding, peers);
  Model* model = loaded.model.get();

  const int pages = ceil_div(count_of(tokens) + overshoot, block_size);
  CacheMemory& cache = model->allocate_cache({.block_size = block_size,
                                              .pages = 2 * (pages + kStatePages),
                                              .order = parse_axis_order(job.value("layout", "BLHNC"))});
  const std::vector<std::byte> nans(cache.layout().bytes, std::byte{0xff});
  cache.copy_from_host(std::array{CopyRun{.bytes = cache.layout().bytes}}, nans.data());
  Pages own(0, pages, cache.layout());
  Pages other(pages + kStatePages, pages, cache.layout());

  std::vector<double> logprobs;
  for (int position = 0, step = 0; position + 1 < count_of(tokens); position += chunk, ++step) {
    const int count = std::min(chunk, count_of(tokens) - 1 - position);
    Batch batch{.tokens = {tokens[tokens.size() - 1 - step]},
                .entries = {other.entry(step, 1, 0), own.entry(position, count, overshoot)},
                .output_rows = std::vector<int>(count)};
    batch.tokens.insert(batch.tokens.end(), &tokens[position], &tokens[position + count]);
    batch.tokens.resize(batch.tokens.size() + overshoot, tokens.front());
    std::iota(batch.output_rows.begin(), batch.output_rows.end(), 1);
    // As an idle data-parallel rank does.
    if (step == 1) run_step(*model, {}, {});
    std::vector<SampleRow> rows(peers.next_stage == nullptr ? count : 0);
    for (int row = 0; row < count_of(rows); ++row) rows[row].scored = tokens[position + row + 1];
    for (const Sample& sample : run_step(*model, batch, rows)) logprobs.push_back(sample.score->chosen.logprob);
  }
  return {{"logprobs", logprobs}, {"identity", loaded.identity}};
}

Json run_ranks(const Json& job) {
  const int tensor_ranks = job.value("tp", 1);
  const int stages = job.value("pp", 1);
  const bool spread_experts = job.value("ep", false);
  std::deque<ThreadGroup> groups;
  for (int stage = 0; stage < stages; ++stage) groups.emplace_back(tensor_ranks);
  std::deque<ThreadPipe> pipes(stages * tensor_ranks);
  std::vector<Json> results(stages * tensor_ranks);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (int rank = 0; rank < count_of(results); ++rank) {
    threads.emplace_back([&, rank] {
      const Place tensor{rank % tensor_ranks, tensor_ranks};
      const Place stage{rank / tensor_ranks, stages};
      ThreadGroup::Member member(groups[stage.index], tensor.index);
      try {
        results[rank] = run_rank(job, {tensor, stage, spread_experts ? tensor : Place{}},
                                 {.tensor = &member,
                                  .expert = spread_experts ? &member : nullptr,
                                  .previous_stage = stage.index > 0 ? &pipes[rank - tensor_ranks] : nullptr,
                                  .next_stage = stage.index + 1 < stages ? &pipes[rank] : nullptr});
      } catch (const Error& error) {
        fmt::println(stderr, "{}", error.what());
        std::_Exit(EXIT_FAILURE);
      }
    });
  }
  threads.clear();
  for (const Json& result : results) ESTAFET_CHECK(result["identity"] == results.back()["identity"]);
  return results.back();
}

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  if (argc != 2) return EXIT_FAILURE;
  fmt::println("{}", estafet::dump_json(estafet::run_ranks(estafet::parse_json(argv[1], "the job"))));
}
