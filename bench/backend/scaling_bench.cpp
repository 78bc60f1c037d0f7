// A model of one step of Qwen3-8B's shape on more cores than this machine need have.
//
// Usage: scaling_bench [THREADS [BARRIER_MICROSECONDS [SOCKET_GB_PER_SECOND]]]
//
// The backend cuts its loops for THREADS threads, and each task is then run and timed on one. The model deals those
// times out as the pool would, and adds what one core cannot show: barriers, the socket's bandwidth, and activations
// that move between cores. Efficiency is the ideal time over the model's. Ideally, each operation takes the longer of
// its one-core time over THREADS, and of its weights and cache over the socket's bandwidth.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "base/hash.h"
#include "base/processor_time.h"
#include "base/thread_pool.h"

namespace estafet {
namespace {

constexpr int kLayers = 36;
constexpr int kHidden = 4096;
constexpr int kHeads = 32;
constexpr int kKvHeads = 8;
constexpr int kHeadSize = 128;
constexpr int kQuerySize = kHeads * kHeadSize;
constexpr int kKvSize = kKvHeads * kHeadSize;
constexpr int kMlpSize = 12288;
constexpr int kVocabulary = 151936;
constexpr int kBlockSize = 16;
constexpr int kPages = 2048;
constexpr int kRuns = 3;

// What is assumed of the larger machine.
struct Socket {
  int threads = 64;
  double barrier_seconds = 5e-6;
  double bytes_per_second = 370e9;
  double handover_bytes_per_second = 10e9;  // that one core reads from beyond its own caches
  bool fetches_ahead = true;
  double host_seconds = 100e-6;  // of the engine, between two steps
};

struct Scenario {
  std::string_view name;
  int sequences;
  int tokens;   // of each
  int context;  // of the longest; the others' are evenly spread down to half of it
};

constexpr std::array kScenarios{Scenario{"decode", 1, 1, 1000}, Scenario{"decode of 16", 16, 1, 1000},
                                Scenario{"decode of 32", 32, 1, 1000}, Scenario{"prefill-512", 1, 512, 512}};

// One call of the backend.
struct Operation {
  std::string_view name;
  int times = 1;  // in a step
  std::function<void()> run;
  double input_bytes = 0;   // of activations
  double memory_bytes = 0;  // of weights or cache
  // Of a product: the tasks that pass over its weights once, and the packed rows that each thread reads.
  int pairs = 0;
  double packed_bytes = 0;
};

// Seconds on one core.
struct Timing {
  double outside = 0;                      // of any loop
  std::vector<std::vector<double>> loops;  // for each task
};

TensorSource noise(int rows, int columns) {
  return {DType::kBFloat16, rows, columns, [columns](int64_t first, int64_t count, void* destination) {
            // Random signs and mantissas around 2^-6.
            auto* words = static_cast<uint64_t*>(destination);
            for (int64_t i = 0; i < count * columns / 4; ++i) {
              words[i] = (mix64(first * columns + i) & 0x807f807f807f807fU) | 0x3c803c803c803c80U;
            }
          }};
}

// One layer stands for all, and the head is also the embedding.
class ShapedModel {
 public:
  explicit ShapedModel(const CpuOptions& options) : options_(options), backend_(make_cpu_backend(options)) {
    CacheMemory& cache =
        backend_->allocate_cache(whole_shares(backend_->cache_parts(attention_)), {kBlockSize, kPages});
    cache.zero(std::array{ZeroRun{.bytes = cache.layout().bytes}});
  }

  std::vector<Operation> step(const Scenario& scenario) {
    const double cache_bytes = 4.0 * kKvSize * make_batch(scenario);
    const int rows = count_of(batch_.tokens);
    const Tensor residual = backend_->buffer(0, rows, kHidden, DType::kFloat32);
    const Tensor qkv = backend_->buffer(1, rows, kQuerySize + 2 * kKvSize, DType::kFloat32);
    const Tensor attended = backend_->buffer(2, rows, kQuerySize, DType::kFloat32);
    const Tensor gated = backend_->buffer(3, rows, kMlpSize, DType::kFloat32);
    const Tensor outputs = backend_->buffer(4, scenario.sequences, kHidden, DType::kFloat32);
    const Tensor logits = backend_->buffer(5, scenario.sequences, kVocabulary, DType::kFloat32);
    const Tensor queries = qkv.slice_columns(0, kQuerySize);
    const auto bytes = [](Tensor tensor) { return static_cast<double>(tensor.packed_bytes()); };
    const auto begin = [=, this] {
      backend_->plan(batch_);
      backend_->embed(*head_, {0, kVocabulary}, residual);
    };
    const auto rotate = [=, this] {
      const Rotation rotation{kHeadSize, head_norm_.get(), rope_.get()};
      backend_->rotate_and_write_cache(attention_, rotation, queries, rotation, qkv.slice_columns(kQuerySize, kKvSize),
                                       qkv.slice_columns(kQuerySize + kKvSize, kKvSize));
    };
    const auto attend = [=, this] { backend_->attend(attention_, Rows::kAll, queries, attended); };
    const auto sample = [=, this] {
      backend_->sample(logits, std::vector<SampleRow>(logits.rows, {.params = &sampling_}));
      backend_->finish_step();
    };
    const LinearOptions normed{.input_norm = norm_.get()};
    return {{"plan and embed", 1, begin},
            product("query, key, value", kLayers, *qkv_, residual, qkv, normed, kKvSize),
            {"first rope and cache", 1, rotate, bytes(qkv)},
            {"first attention", 1, attend, bytes(queries), cache_bytes},
            product("attention's output", kLayers, *output_, attended, residual, {.accumulate = true}),
            product("gate and up", kLayers, *gate_and_up_, residual, gated, normed),
            product("down", kLayers, *down_, gated, residual, {.accumulate = true}),
            {"rope and cache", kLayers - 1, rotate, bytes(qkv)},
            {"attention", kLayers - 1, attend, bytes(queries), cache_bytes},
            {"gather", 2, [=, this] { backend_->gather_outputs(residual, outputs); }, bytes(outputs)},
            product("head", 1, *head_, outputs, logits, normed, kVocabulary),
            {"sample", 1, sample, bytes(logits)}};
  }

 private:
  // Returns the tokens of all contexts.
  int make_batch(const Scenario& scenario) {
    batch_ = {.tokens = std::vector<TokenId>(static_cast<size_t>(scenario.sequences) * scenario.tokens)};
    std::iota(batch_.tokens.begin(), batch_.tokens.end(), 0);
    const int pages = ceil_div(scenario.context, kBlockSize);
    tables_.assign(scenario.sequences, PageTable(pages));
    int seen = 0;
    for (int i = 0; i < scenario.sequences; ++i) {
      const int context = scenario.context - i * scenario.context / (2 * scenario.sequences);
      std::iota(tables_[i].begin(), tables_[i].end(), i * pages);
      batch_.entries.push_back({context - scenario.tokens, scenario.tokens, {&tables_[i], 1}});
      batch_.output_rows.push_back((i + 1) * scenario.tokens - 1);
      seen += context;
    }
    return seen;
  }

  Operation product(std::string_view name, int times, const Linear& weights, Tensor input, Tensor output,
                    const LinearOptions& options, int sensitive_outputs = 0) {
    // A thread's share of a product has about one band of rows, as floats or as bytes with their scales.
    const double packed_element_bytes = options_.quantization == Quantization::kNone ? 4 : 1.25;
    constexpr int kBandRows = 96;
    constexpr int kPairOutputs = 32;
    const int outputs = &weights == gate_and_up_.get() ? 2 * output.columns : output.columns;
    const double bytes_per_input = (outputs - sensitive_outputs) * bytes_per_weight(options_, /*sensitive=*/false) +
                                   sensitive_outputs * bytes_per_weight(options_, /*sensitive=*/true);
    return {.name = name,
            .times = times,
            .run = [=, this, &weights] { backend_->linear(weights, input, output, options); },
            .input_bytes = static_cast<double>(input.packed_bytes()),
            .memory_bytes = bytes_per_input * input.columns,
            .pairs = outputs / kPairOutputs,
            .packed_bytes = packed_element_bytes * std::min(input.rows, kBandRows) * input.columns};
  }

  CpuOptions options_;
  std::unique_ptr<Backend> backend_;
  Attention attention_{0, kHeads, kKvHeads, kHeadSize, 1 / std::sqrt(float{kHeadSize})};
  std::unique_ptr<Norm> norm_ = backend_->load_norm(noise(1, kHidden), {1e-6F});
  std::unique_ptr<Norm> head_norm_ = backend_->load_norm(noise(1, kHeadSize), {1e-6F});
  std::unique_ptr<Rope> rope_ = backend_->load_rope(std::vector<float>(kHeadSize / 2, 0.01F), 1);
  std::unique_ptr<Linear> qkv_ = backend_->load_linear(
      {.weights = {noise(kQuerySize + kKvSize, kHidden), noise(kKvSize, kHidden)}, .sensitive = {1}});
  std::unique_ptr<Linear> output_ = backend_->load_linear({{noise(kHidden, kQuerySize)}});
  std::unique_ptr<Linear> gate_and_up_ =
      backend_->load_linear({.weights = {noise(kMlpSize, kHidden), noise(kMlpSize, kHidden)}, .gated = true});
  std::unique_ptr<Linear> down_ = backend_->load_linear({{noise(kHidden, kMlpSize)}});
  std::unique_ptr<Linear> head_ = backend_->load_linear({.weights = {noise(kVocabulary, kHidden)}, .sensitive = {0}});
  SamplingParams sampling_{.temperature = 0.7F, .top_p = 0.9F};
  std::vector<PageTable> tables_;
  Batch batch_;
};

// By this thread's processor time, so that other load matters less.
class Stopwatch {
 public:
  Stopwatch() {
    double least = 1;
    for (int i = 0; i < 1000; ++i) least = std::min(least, lap());
    own_cost_ = least;
  }

  // Since the last call.
  double lap() {
    const Duration before = std::exchange(last_, processor_time_of_thread());
    return std::max(to_seconds(last_ - before) - own_cost_, 0.0);
  }

 private:
  Duration last_{};
  double own_cost_ = 0;
};

// Keeps the least time of each task over some runs of the step.
std::vector<Timing> time_step(std::span<const Operation> operations) {
  std::vector<Timing> timings(operations.size(), {.outside = HUGE_VAL});
  Stopwatch watch;
  for (size_t turn = 0; turn < kRuns * operations.size(); ++turn) {
    Timing& timing = timings[turn % operations.size()];
    double outside = 0;
    size_t loop = 0;
    const ThreadPool::Runner runner = [&](int count, ThreadPool::Task task) {
      if (count == 0) return;
      if (loop == timing.loops.size()) timing.loops.emplace_back(count, HUGE_VAL);
      std::vector<double>& tasks = timing.loops[loop++];
      outside += watch.lap();
      for (int index = 0; index < count; ++index) {
        task(index, 0);
        tasks[index] = std::min(tasks[index], watch.lap());
      }
    };
    ThreadPool::divert_loops(&runner);
    watch.lap();
    operations[turn % operations.size()].run();
    timing.outside = std::min(timing.outside, outside + watch.lap());
    ThreadPool::divert_loops(nullptr);
  }
  return timings;
}

// When the last task ends, if each thread runs its own share from the front, and then takes from the back of others'.
// A thread's first task takes at least `least_first`.
double dealt_seconds(std::span<const double> tasks, int threads, double least_first) {
  std::vector<Range> shares(threads);
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread] = {ceil_div(thread * count_of(tasks), threads), ceil_div((thread + 1) * count_of(tasks), threads)};
  }
  std::vector<double> ends(threads);
  for (int thread = 0; thread < threads; ++thread) {
    if (!shares[thread].empty()) ends[thread] = std::max(tasks[shares[thread].begin++], least_first);
  }
  while (true) {
    const auto thread = static_cast<int>(std::ranges::min_element(ends) - ends.begin());
    int step = 0;
    while (step < threads && shares[(thread + step) % threads].empty()) ++step;
    if (step == threads) return std::ranges::max(ends);
    Range& share = shares[(thread + step) % threads];
    ends[thread] += tasks[step == 0 ? share.begin++ : --share.end];
  }
}

struct Estimate {
  int barriers = 0;
  double one_core = 0;
  double serial = 0;  // of `one_core`: outside loops, and in those of one task
  double ideal = 0;
  double model = 0;

  void add(const Estimate& other, int times) {
    barriers += times * other.barriers;
    for (const auto seconds : {&Estimate::one_core, &Estimate::serial, &Estimate::ideal, &Estimate::model}) {
      this->*seconds += times * other.*seconds;
    }
  }
};

double sum_of(const std::vector<double>& tasks) { return std::reduce(tasks.begin(), tasks.end()); }

// `idle` is for how long memory has had nothing to do since the last product, and so could fetch this one's weights.
Estimate estimate(const Operation& operation, const Timing& timing, const Socket& socket, double& idle) {
  Estimate result{.one_core = timing.outside, .serial = timing.outside, .model = timing.outside};
  idle += timing.outside;
  // The longest loop reads the weights or the cache, and also the input, unless a product's first loop packs that.
  const auto longest = std::ranges::max_element(timing.loops, {}, sum_of);
  const auto reading_input = operation.pairs > 0 ? timing.loops.begin() : longest;
  for (auto loop = timing.loops.begin(); loop != timing.loops.end(); ++loop) {
    const int tasks = count_of(*loop);
    const bool multiplies = loop == longest && operation.pairs > 0;
    const double input = loop == reading_input ? operation.input_bytes / std::min(tasks, socket.threads) : 0;
    double reading = loop == longest ? operation.memory_bytes / socket.bytes_per_second : 0;
    double first_task_bytes = 0;
    if (multiplies) {
      // The packed rows arrive while the first task runs, beside its weights.
      first_task_bytes = operation.packed_bytes + operation.memory_bytes / operation.pairs;
      const double most_ahead = ThreadPool::kFetchAheadBytes * (socket.threads - 1.0) / socket.bytes_per_second;
      const int bands = std::max(tasks / operation.pairs, 1);
      reading = reading * bands - (socket.fetches_ahead && bands == 1 ? std::min(idle, most_ahead) : 0);
    }
    const double working = dealt_seconds(*loop, socket.threads, first_task_bytes / socket.handover_bytes_per_second) +
                           input / socket.handover_bytes_per_second;
    const double barrier = tasks > 1 ? socket.barrier_seconds : 0;
    result.model += std::max(working, reading) + barrier;
    idle = barrier + (multiplies ? 0 : idle + std::max(working - reading, 0.0));
    result.one_core += sum_of(*loop);
    if (tasks == 1) result.serial += loop->front();
    if (tasks > 1) ++result.barriers;
  }
  result.ideal = std::max(result.one_core / socket.threads, operation.memory_bytes / socket.bytes_per_second);
  return result;
}

// For each operation, and last for the whole step.
std::vector<Estimate> estimate_step(std::span<const Operation> operations, std::span<const Timing> timings,
                                    const Socket& socket) {
  std::vector<Estimate> estimates;
  Estimate step{.one_core = socket.host_seconds, .serial = socket.host_seconds, .model = socket.host_seconds};
  double idle = 0;
  for (size_t index = 0; index < operations.size(); ++index) {
    // After the embedding comes a layer, which mostly follows another layer's last product.
    if (index == 1) idle = socket.barrier_seconds;
    estimates.push_back(estimate(operations[index], timings[index], socket, idle));
    step.add(estimates.back(), operations[index].times);
  }
  estimates.push_back(step);
  return estimates;
}

void report(std::span<const Operation> operations, const Socket& socket) {
  constexpr double kMicro = 1e6;
  const std::vector<Timing> timings = time_step(operations);
  const std::vector<Estimate> estimates = estimate_step(operations, timings, socket);
  fmt::print("  {:22}{:>6}{:>9}{:>9}{:>9}  {}\n", "Microseconds", "times", "outside", "ideal", "model",
             "loops, as tasks x their mean time");
  for (size_t index = 0; index < operations.size(); ++index) {
    fmt::print("  {:22}{:6}{:9.1f}{:9.1f}{:9.1f}", operations[index].name, operations[index].times,
               kMicro * timings[index].outside, kMicro * estimates[index].ideal, kMicro * estimates[index].model);
    for (const std::vector<double>& loop : timings[index].loops) {
      fmt::print("  {} x {:.1f}", loop.size(), kMicro * sum_of(loop) / count_of(loop));
    }
    fmt::print("\n");
  }
  const Estimate& step = estimates.back();
  fmt::print("  Step: {} barriers, {:.2f} ms serial; ideal {:.1f} ms, model {:.1f} ms, {:.0f} times one core\n",
             step.barriers, 1e3 * step.serial, 1e3 * step.ideal, 1e3 * step.model, step.one_core / step.model);
  const auto efficiency = [&](const Socket& other) {
    return 100 * step.ideal / estimate_step(operations, timings, other).back().model;
  };
  Socket slow = socket;
  slow.barrier_seconds *= 2;
  Socket unaided = socket;
  unaided.fetches_ahead = false;
  fmt::print("  Efficiency: {:.1f}%; {:.1f}% if barriers cost double; {:.1f}% if fetching ahead gains nothing\n\n",
             efficiency(socket), efficiency(slow), efficiency(unaided));
}

// For those who have the cores to check the assumption.
void report_real_barrier() {
  constexpr int kLoops = 2000;
  constexpr auto kTaskTime = std::chrono::microseconds(20);
  ThreadPool pool(default_thread_count());
  std::vector<double> excess(kLoops);
  for (double& seconds : excess) {
    const Time start = Clock::now();
    pool.run(pool.size(), [&](int /*index*/, int /*thread*/) {
      for (const Time end = Clock::now() + kTaskTime; Clock::now() < end;) {
      }
    });
    seconds = to_seconds(Clock::now() - start - kTaskTime);
  }
  std::ranges::sort(excess);
  fmt::print("Here, a barrier of {} threads takes {:.1f} microseconds.\n\n", pool.size(), 1e6 * excess[kLoops / 2]);
}

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  using namespace estafet;
  Socket socket;
  if (argc > 1) socket.threads = static_cast<int>(std::strtol(argv[1], nullptr, 10));
  if (argc > 2) socket.barrier_seconds = 1e-6 * std::strtod(argv[2], nullptr);
  if (argc > 3) socket.bytes_per_second = 1e9 * std::strtod(argv[3], nullptr);
  if (argc > 4 || socket.threads < 1 || socket.threads > 1024 || socket.bytes_per_second <= 0) {
    fmt::print(stderr, "Usage: scaling_bench [THREADS [BARRIER_MICROSECONDS [SOCKET_GB_PER_SECOND]]]\n");
    return EXIT_FAILURE;
  }
  report_real_barrier();
  for (const Quantization quantization : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4}) {
    ShapedModel model({.threads = socket.threads, .quantization = quantization});
    for (const Scenario& scenario : kScenarios) {
      fmt::print("{}, {}, {} threads\n", quantization == Quantization::kNone ? "bfloat16" : name_of(quantization),
                 scenario.name, socket.threads);
      report(model.step(scenario), socket);
    }
  }
}
