#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "bench/report.h"
#include "bench/workloads.h"
#include "cli/commands/client_target.h"
#include "cli/commands/commands.h"
#include "cli/flags/environment.h"
#include "cli/flags/flags.h"
#include "cli/flags/text_parsing.h"
#include "cli/front/front_flags.h"
#include "cli/settings/device_settings.h"
#include "cli/settings/serve_flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/model_files.h"
#include "cli/stack/model_loading.h"
#include "cuda/roofline.h"

namespace estafet {
namespace {

constexpr std::string_view kBenchUsage = R"(Usage: estafet bench COMMAND [FLAGS]

Commands:
  roofline   Measure this machine's arithmetic and memory ceilings
  serve      Load an OpenAI-compatible server, and report its throughput and latency
  compare    Measure several OpenAI-compatible servers in turns
  workloads  Serve a model, and report its share of the ceilings on standard workloads

`estafet bench COMMAND --help` lists a command's flags.
)";

Flag json_output_flag() {
  return {"json", FlagKind::kText, "", "A file for the results as JSON; - prints them in place of the table"};
}

// Opens its file at once, so that a bad path does not cost a long run.
class BenchOutput {
 public:
  explicit BenchOutput(const Flags& flags) : path_(flags.text("json")) {
    if (path_.empty() || path_ == "-") return;
    file_.open(path_);
    check_file();
  }

  void write(const bench::Report& report) {
    fmt::print("{}", path_ == "-" ? report.json + "\n" : report.table);
    if (!file_.is_open()) return;
    file_ << report.json << '\n' << std::flush;
    check_file();
  }

 private:
  void check_file() const {
    if (!file_) fail(ErrorKind::kUnavailable, "--json: cannot write {}: {}", path_, system_error_text());
  }

  std::string path_;
  std::ofstream file_;
};

Roofline measure_machine(const Flags& flags, int ranks = 1) {
  if (uses_gpu(flags)) {
    const GpuRoofline gpu = measure_gpu_roofline(default_cuda_options());
    return {.instruction_set = gpu.name,
            .threads = gpu.multiprocessors,
            .bfloat16_flops = gpu.bfloat16_flops * ranks,
            .read_bytes_per_second = gpu.bytes_per_second * ranks,
            .typical_read_bytes_per_second = gpu.typical_bytes_per_second * ranks,
            .is_gpu = true};
  }
  const int threads = flags.integer("threads") * ranks;
  return measure_roofline(threads > 0 ? threads : default_thread_count());
}

Command roofline_command() {
  return {
      .usage = "estafet bench roofline [FLAGS]",
      .summary = "Measures this machine's arithmetic and memory ceilings. Run it while the machine is idle.",
      .flags = {{"threads", FlagKind::kInteger, "", "Threads (default: the cores that the process may use)", 0, 1024},
                device_flag(),
                json_output_flag()}};
}

int bench_roofline(const Flags& flags) {
  BenchOutput output(flags);
  output.write(bench::report_roofline(measure_machine(flags)));
  return EXIT_SUCCESS;
}

Command load_command() {
  using enum FlagKind;
  return {
      .usage = "estafet bench serve [URL] [FLAGS]",
      .summary = "Sends streamed, greedy completions of random token ids to an OpenAI-compatible server.",
      .flags =
          {
              {"base-url", kText, "http://127.0.0.1:8000", "The server; the same as the bare argument"},
              {"model", kText, "", "The model to ask for (default: the first that the server lists)"},
              client_key_flag(),
              {"num-prompts", kInteger, "16", "Requests in all", 1, 1e6},
              {"input-len", kInteger, "256", "Tokens in each prompt", 1, 0x1p22},
              {"output-len", kInteger, "128", "Tokens in each reply", 1, 0x1p22},
              {"max-concurrency", kInteger, "", "The most requests in flight (default: 16, or no limit with a rate)",
               1},
              {"request-rate", kNumber, "", "Requests a second, at random times (default: as soon as there is room)",
               1e-3},
              {"vocab-size", kInteger, "1000", "Prompts use the token ids below this", 2},
              {"seed", kInteger, "0", "Of the prompts and arrivals; change it to miss an earlier run's prefix cache"},
              {"goodput-ttft-ms", kNumber, "2000", "A good request has its first token within this time"},
              {"goodput-tpot-ms", kNumber, "100", "A good request's later tokens take at most this time on average"},
              {"timeout", kNumber, "3600", "The most seconds for one request", 1e-3, 1e6},
              json_output_flag(),
          },
      .positional = "base-url"};
}

int bench_load(const Flags& flags) {
  constexpr int kDefaultConcurrency = 16;
  BenchOutput output(flags);
  const auto seed = static_cast<uint64_t>(flags.integer("seed"));
  bench::Load load{.requests = flags.integer("num-prompts"),
                   .prompt_tokens = flags.integer("input-len"),
                   .output_tokens = flags.integer("output-len"),
                   .concurrency = flags.integer("max-concurrency"),
                   .arrival_rate = flags.number("request-rate"),
                   .arrival_seed = seed};
  if (load.concurrency == 0) load.concurrency = load.arrival_rate > 0 ? load.requests : kDefaultConcurrency;
  const bench::LatencyGoals goals{flags.number("goodput-ttft-ms") / 1000, flags.number("goodput-tpot-ms") / 1000};
  bench::PromptSource prompts(seed, flags.integer("vocab-size"));
  const bench::Target target =
      find_client_target(flags, flags.text("base-url"), "model", from_seconds(flags.number("timeout")));
  const bench::LoadSummary summary = bench::summarize(bench::run_load(target, load, prompts), goals);
  output.write(bench::report_load(summary, goals));
  if (summary.failed == 0) return EXIT_SUCCESS;
  log_error("{} of {} requests failed; the first: {}", summary.failed, load.requests, summary.first_error);
  return EXIT_FAILURE;
}

Command compare_command() {
  using enum FlagKind;
  return {
      .usage = "estafet bench compare URL URL... [FLAGS]",
      .summary =
          "Measures OpenAI-compatible servers in turns, and reports each one's speed over the first's. Replies to its "
          "random prompts repeat themselves, so switch off the servers' speculation.",
      .flags = {
          {"base-url", kList, "", "The servers; the same as the leading bare arguments"},
          {"model", kText, "", "The model to ask for (default: the first that each server lists)"},
          client_key_flag(),
          {.name = "workloads",
           .kind = kList,
           .help = "The workloads to run (default: all)",
           .choices = {"prefill", "decode", "serve"}},
          {"rounds", kInteger, "4", "Runs of each workload on each server; the order is reversed each time", 1, 1000},
          {"prefill-len", kInteger, "512", "Tokens in the prompt of prefill", 1, 0x1p22},
          {"decode-len", kInteger, "64", "Tokens in the reply of decode", 2, 0x1p22},
          {"num-prompts", kInteger, "16", "Requests of serve, which are sent at once", 1, 1e6},
          {"input-len", kInteger, "128", "Tokens in each prompt of serve", 1, 0x1p22},
          {"output-len", kInteger, "64", "Tokens in each reply of serve", 1, 0x1p22},
          {"vocab-size", kInteger, "1000", "Prompts use the token ids below this", 2},
          {"seed", kInteger, "", "Of the prompts (default: a new one, to miss an earlier run's prefix cache)"},
          {"extra-body", kJson, "", "Fields for every request, such as a logit_bias against tokens that end a reply"},
          {"timeout", kNumber, "3600", "The most seconds for one request", 1e-3, 1e6},
          json_output_flag(),
      }};
}

int bench_compare(const Flags& flags) {
  constexpr int kDecodePromptTokens = 16;
  const std::vector<std::string> urls = flags.list("base-url");
  if (urls.size() < 2) fail(ErrorKind::kInvalid, "name at least two servers; usage: {}", compare_command().usage);
  BenchOutput output(flags);
  std::vector<bench::Workload> workloads{
      {"prefill", 1, flags.integer("prefill-len"), 1, bench::Figure::kPrefill},
      {"decode", 1, kDecodePromptTokens, flags.integer("decode-len"), bench::Figure::kDecode},
      {"serve", flags.integer("num-prompts"), flags.integer("input-len"), flags.integer("output-len"),
       bench::Figure::kOverall}};
  if (const std::vector<std::string> names = flags.list("workloads"); !names.empty()) {
    std::erase_if(workloads, [&](const bench::Workload& one) { return std::ranges::count(names, one.name) == 0; });
  }
  std::vector<bench::Target> servers;
  for (const std::string& url : urls) {
    servers.push_back(find_client_target(flags, url, "model", from_seconds(flags.number("timeout"))));
    if (flags.given("extra-body")) servers.back().extra_body = flags.text("extra-body");
  }
  const uint64_t seed = flags.given("seed") ? static_cast<uint64_t>(flags.integer("seed")) : std::random_device()();
  bench::PromptSource prompts(seed, flags.integer("vocab-size"));
  output.write(
      bench::report_comparisons(servers, bench::compare_servers(servers, workloads, flags.integer("rounds"), prompts)));
  return EXIT_SUCCESS;
}

Command workloads_command() {
  Flag workloads{"workloads", FlagKind::kList, "", "The workloads to run (default: those that suit the device)"};
  for (const bench::Workload& workload : bench::kWorkloads) workloads.choices.emplace_back(workload.name);
  const Flag repeats{"repeats", FlagKind::kInteger, "1", "Runs of each workload; the median is reported", 1, 1000};
  const Flag peak{"peak-tflops", FlagKind::kNumber, "", "The bfloat16 ceiling, such as cuBLAS's (default: as measured)",
                  1e-6};
  const Flag threads{"threads", FlagKind::kText, "",
                     "Compute threads of each rank, as for serve. Several counts, such as 1,2,4, show the scaling"};
  return {.usage = "estafet bench workloads MODEL [FLAGS]",
          .summary = "Serves a model with the flags of `estafet serve`, and compares its speed with the ceilings.",
          .flags = combine({workloads, repeats, peak, threads, json_output_flag()}, without_front_door(serve_flags())),
          .positional = "model"};
}

// Also asks the server for no longer a context than they need, unless --max-model-len is given.
std::vector<bench::Workload> select_workloads(Flags& flags, int context_length) {
  const std::vector<std::string> names = flags.list("workloads");
  const int limit = requested_model_length(flags, context_length);
  std::vector<bench::Workload> selected;
  int longest = 0;
  for (const bench::Workload& workload : bench::kWorkloads) {
    const bool is_usual = uses_gpu(flags) ? workload.usual_on_gpu : workload.usual_on_cpu;
    if (names.empty() ? !is_usual : std::ranges::count(names, workload.name) == 0) continue;
    const int length = workload.prompt_tokens + workload.output_tokens;
    if (length > limit) {
      fail(ErrorKind::kInvalid, "{} needs a context of {} tokens, but the limit is {}: choose others with --workloads",
           workload.name, length, limit);
    }
    longest = std::max(longest, length);
    selected.push_back(workload);
  }
  if (!flags.given("max-model-len")) flags.set("max-model-len", std::to_string(longest));
  return selected;
}

std::vector<bench::WorkloadResult> measure_workloads(const Flags& flags, std::span<const bench::Workload> workloads,
                                                     int vocabulary_size) {
  const LocalServer server(flags.to_arguments(without_front_door(serve_flags())));
  const bench::Target target{.url = server.url(),
                             .model = flags.list("served-model-name").front(),
                             .headers = bearer_header(environment_text("VLLM_API_KEY").value_or(""))};
  bench::PromptSource prompts(0, vocabulary_size);
  bench::run_workload(bench::kWarmUp, target, prompts);
  std::vector<bench::WorkloadResult> results;
  for (const bench::Workload& workload : workloads) {
    std::vector<double> runs;
    while (count_of(runs) < flags.integer("repeats")) {
      runs.push_back(bench::measured_tokens_per_second(workload, bench::run_workload(workload, target, prompts)));
      log_info("{}: {:.1f} tokens/s", workload.name, runs.back());
    }
    results.push_back({.name = workload.name, .runs = std::move(runs)});
  }
  return results;
}

// Each is a value for serve's --threads.
std::vector<std::string> thread_counts(const Flags& flags) {
  if (!flags.given("threads")) return {};
  const FlagTable table = serve_flags();
  const Flag& of_serve = *std::ranges::find(table, "threads", &Flag::name);
  std::vector<std::string> counts = split(flags.text("threads"), ',');
  for (std::string& count : counts) count = canonical_value(of_serve, count);
  if (counts.size() > 1 && uses_gpu(flags)) fail(ErrorKind::kInvalid, "--threads takes several counts only on the CPU");
  return counts;
}

// Nothing unless the checkpoint arrives quantised and is held so.
std::optional<bench::StoredWeights> weights_as_stored(const Flags& flags, const ModelFiles& files,
                                                      const CpuOptions& options) {
  if (files.config.quantized_bits == 0 || options.quantization != Quantization::kNone) return {};
  return bench::survey_stored_weights(files.config, *open_chosen_weights(flags, files), files.summary.vocabulary_size,
                                      options.dtype);
}

int bench_workloads(Flags flags) {
  follow_speculator(flags);
  // A ceiling is for one token a step, and replies to random prompts repeat themselves.
  if (!flags.given("speculative-config")) flags.set("speculative-config", R"({"method": "none"})");
  const std::vector<std::string> counts = thread_counts(flags);
  if (!counts.empty()) flags.set("threads", counts.front());
  const ServeSettings settings = read_serve_settings(flags);
  require_head(settings.parallel, "bench");
  const int ranks = settings.parallel.local_ranks.size();
  BenchOutput output(flags);
  const ModelFiles files = find_model_files(flags);
  const std::vector<bench::Workload> workloads = select_workloads(flags, files.config.context_length);
  resolve_model_flags(flags);
  const CpuOptions options = with_stored_quantization(settings.backend, flags, files);
  const std::optional<bench::StoredWeights> stored = weights_as_stored(flags, files, settings.backend);

  std::vector<bench::WorkloadSeries> all(std::max<size_t>(counts.size(), 1));
  for (size_t count = 0; count < all.size(); ++count) {
    if (!counts.empty()) flags.set("threads", counts[count]);
    bench::WorkloadSeries& series = all[count];
    const Roofline before = measure_machine(flags, ranks);
    series.results = measure_workloads(flags, workloads, files.summary.vocabulary_size);
    const Roofline after = measure_machine(flags, ranks);
    series.machine = bench::between(before, after);
    series.typical_reads = {before.typical_read_bytes_per_second, after.typical_read_bytes_per_second};
    if (flags.given("peak-tflops")) series.machine.bfloat16_flops = flags.number("peak-tflops") * 1e12;
    const bench::Ceiling ceiling(files.summary.cost, series.machine, options, stored);
    for (size_t index = 0; index < workloads.size(); ++index) {
      series.results[index].ceiling = bench::ceiling_tokens_per_second(workloads[index], ceiling);
    }
  }
  output.write(all.size() > 1 ? bench::report_scaling(all) : bench::report_workloads(all.front()));
  return EXIT_SUCCESS;
}

}  // namespace

int run_bench(std::span<const std::string> args) {
  if (args.empty() || args[0] == "--help" || args[0] == "-h") {
    fmt::print(args.empty() ? stderr : stdout, "{}", kBenchUsage);
    return args.empty() ? EXIT_FAILURE : EXIT_SUCCESS;
  }
  const auto run = [&](const Command& command, auto body) {
    auto flags = parse_flags(command, args.subspan(1));
    return flags ? body(std::move(*flags)) : EXIT_SUCCESS;
  };
  if (args[0] == "roofline") return run(roofline_command(), bench_roofline);
  if (args[0] == "serve") return run(load_command(), bench_load);
  if (args[0] == "compare") {
    std::vector<std::string> words(args.begin() + 1, args.end());
    if (!words.empty() && !words.front().starts_with('-')) words.insert(words.begin(), "--base-url");
    const std::optional<Flags> flags = parse_flags(compare_command(), words);
    return flags ? bench_compare(*flags) : EXIT_SUCCESS;
  }
  if (args[0] == "workloads") return run(workloads_command(), bench_workloads);
  fail(ErrorKind::kInvalid, "unknown command 'bench {}': choose roofline, serve, compare or workloads", args[0]);
}

}  // namespace estafet
