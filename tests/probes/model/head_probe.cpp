// Runs token ids through a checkpoint with a drafting head, a chunk at a time, and prints the head's greedy guesses
// after each chunk as JSON. Without "head" it is the checkpoint's own MTP head.
//
//   head_probe '{"folder": "...", "head": "...", "method": "eagle3", "tokens": [...], "chunk": 3, "guesses": 4}'
//
// The cache starts out full of NaN, and each chunk overwrites the rows of the guesses before it.

#include <array>
#include <cstdlib>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "base/json.h"
#include "model/draft_head.h"
#include "model/drafters/head_source.h"
#include "model/registry.h"

namespace estafet {
namespace {

std::unique_ptr<Model> load_with_head(const Json& job, Backend& backend) {
  HeadSource source;
  std::unique_ptr<Weights> head_weights;
  if (job.contains("head")) {
    const std::string folder = job.at("head");
    head_weights = open_safetensors(folder);
    source = {.config = read_model_config(folder, nullptr), .weights = head_weights.get()};
    for (const HeadMethod method : {HeadMethod::kEagle, HeadMethod::kEagle3, HeadMethod::kDflash}) {
      if (job.value("method", "") == name_of(method)) source.method = method;
    }
  }
  const std::string folder = job.at("folder");
  return load_model(read_model_config(folder, nullptr), *open_safetensors(folder), backend, {}, {}, &source).model;
}

Json guess_after_chunks(const Json& job) {
  const auto tokens = job.at("tokens").get<std::vector<TokenId>>();
  const int chunk = job.at("chunk");
  const int guesses = job.at("guesses");
  const auto backend = make_cpu_backend({.threads = 1, .dtype = DType::kFloat32});
  const std::unique_ptr<Model> model = load_with_head(job, *backend);

  const int pages = ceil_div(count_of(tokens) + guesses, PageGeometry{}.block_size);
  CacheMemory& cache = model->allocate_cache({.pages = pages});
  const std::vector<std::byte> nans(cache.layout().bytes, std::byte{0xff});
  cache.copy_from_host(std::array{CopyRun{.bytes = cache.layout().bytes}}, nans.data());
  PageTables tables(cache.layout().pools.size(), PageTable(pages));
  for (PageTable& table : tables) std::iota(table.rbegin(), table.rend(), 0);

  const SamplingParams greedy{.temperature = 0};
  Json drafts = Json::array();
  for (int end = chunk; end < count_of(tokens); end += chunk) {
    const StateSave save{end, 0};
    const Batch batch{.tokens = {&tokens[end - chunk], &tokens[end]},
                      .entries = {{end - chunk, chunk, tables, end == chunk ? kNoPage : save.page, {&save, 1}}}};
    model->forward(batch, {});
    model->queue().finish_step()->wait();
    const GuessRequest request{.history = {.params = &greedy, .settled = std::span(tokens).first(end + 1)},
                               .pages = {tables, save.page, guesses + 1},
                               .guesses = guesses};
    drafts.push_back(model->draft_head()->guess({&request, 1}).front());
  }
  return drafts;
}

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  if (argc != 2) return EXIT_FAILURE;
  fmt::println("{}", estafet::dump_json(estafet::guess_after_chunks(estafet::parse_json(argv[1], "the job"))));
}
