#include "engine/pooling_engine.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "engine/engine_thread.h"

namespace estafet {
namespace {

// Of all requests together. It bounds the queue's memory.
constexpr int64_t kMostWaitingPoolingTokens = int64_t{1} << 26U;

}  // namespace

PoolingEngine::PoolingEngine(PoolingModel& model, const PoolingLimits& limits, int max_waiting,
                             EngineObserver& observer)
    : model_(model),
      limits_(model.prepare(limits)),
      max_waiting_(max_waiting),
      observer_(observer),
      thread_(repeat_on_thread(
          "estafet-steps", [this] { return run_step(); }, [this](const std::string& reason) { fail_all(reason); })) {}

PoolingEngine::~PoolingEngine() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  has_work_.notify_one();
}

RequestId PoolingEngine::submit_inputs(PoolingRequest request, PoolingSink sink) {
  ESTAFET_CHECK(!request.inputs.empty());
  auto task = std::make_shared<Task>();
  for (const PoolingInput& input : request.inputs) {
    ESTAFET_CHECK(!input.tokens.empty() && count_of(input.tokens) <= limits_.input_tokens);
    task->waiting_tokens += count_of(input.tokens);
  }
  task->request = std::move(request);
  task->sink = std::move(sink);
  task->arrival = Clock::now();

  const std::scoped_lock lock(mutex_);
  if (!failure_.empty()) fail(ErrorKind::kUnavailable, "{}", failure_);
  int waiting = 0;
  int64_t tokens = 0;
  for (const auto& [id, other] : tasks_) {
    waiting += other->started == 0 ? 1 : 0;
    tokens += other->waiting_tokens;
  }
  if (waiting >= max_waiting_ || tokens > kMostWaitingPoolingTokens) {
    fail(ErrorKind::kOverloaded, "the queue is full, with {} requests and {} tokens waiting; retry later", waiting,
         tokens);
  }
  task->id = next_id_++;
  tasks_[task->id] = task;
  has_work_.notify_one();
  return task->id;
}

void PoolingEngine::abort(RequestId id) {
  const std::scoped_lock lock(mutex_);
  if (const auto ended = tasks_.extract(id)) ended.mapped()->aborted = true;
}

EngineStatus PoolingEngine::status() const {
  const std::scoped_lock lock(mutex_);
  EngineStatus status{.running = running_, .drained = tasks_.empty(), .failure = failure_};
  for (const auto& [id, task] : tasks_) status.waiting += count_of(task->request.inputs) - task->started;
  return status;
}

RequestId PoolingEngine::submit(Request /*request*/, OutputSink /*sink*/) {
  fail(ErrorKind::kUnsupported, "this model generates no text");
}

bool PoolingEngine::run_step() {
  std::unique_lock lock(mutex_);
  has_work_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
  if (stopping_) return false;
  const Packing packing = pack_step();
  running_ = count_of(packing.inputs);
  lock.unlock();
  const std::optional<std::vector<float>> values = model_.run(packing.inputs, [&] {
    return !stopping_ && std::ranges::any_of(packing.owners, [](const auto& task) { return !task->aborted; });
  });
  lock.lock();
  running_ = 0;
  if (values) report(packing, *values);
  return !stopping_;
}

// Within a priority, steps take turns to start with the oldest request and with the one that has least left. So a query
// never waits for a whole index to be built, and no request starves.
PoolingEngine::Packing PoolingEngine::pack_step() {
  std::vector<const std::shared_ptr<Task>*> order;
  order.reserve(tasks_.size());
  for (const auto& [id, task] : tasks_) order.push_back(&task);
  const bool smallest_first = ++steps_ % 2 == 0;
  std::ranges::sort(order, {}, [&](const std::shared_ptr<Task>* task) {
    return std::tuple((*task)->request.priority, smallest_first ? (*task)->waiting_tokens : 0, (*task)->id);
  });

  Packing packing;
  for (const std::shared_ptr<Task>* owner : order) {
    Task& task = **owner;
    for (; task.started < count_of(task.request.inputs); ++task.started) {
      const PoolingInput& input = task.request.inputs[task.started];
      const int tokens = count_of(input.tokens);
      const bool fits =
          packing.tokens + tokens <= limits_.step_tokens && count_of(packing.inputs) < limits_.step_inputs;
      if (!fits && !packing.inputs.empty()) break;
      if (task.started == 0) task.result.queued = Clock::now() - task.arrival;
      task.waiting_tokens -= tokens;
      packing.tokens += tokens;
      packing.inputs.push_back(&input);
      packing.owners.push_back(*owner);
    }
  }
  return packing;
}

void PoolingEngine::report(const Packing& packing, std::span<const float> values) {
  const size_t size = model_.output_size();
  const Time now = Clock::now();
  observer_.count(EngineCounter::kPromptTokensComputed, packing.tokens);
  for (size_t index = 0; index < packing.inputs.size(); ++index) {
    Task& task = *packing.owners[index];
    if (task.aborted) continue;
    PoolingResult& result = task.result;
    std::ranges::copy(values.subspan(index * size, size), std::back_inserter(result.values));
    result.computing = now - task.arrival - result.queued;
    observer_.on_choice_finished({.reason = FinishReason::kStop,
                                  .prompt_tokens = count_of(packing.inputs[index]->tokens),
                                  .queued = result.queued,
                                  .prefill = result.computing,
                                  .total = now - task.arrival});
    if (packing.inputs[index] != &task.request.inputs.back()) continue;
    task.sink(std::move(result));
    tasks_.erase(task.id);
  }
}

void PoolingEngine::fail_all(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  failure_ = reason;
  running_ = 0;
  for (const auto& [id, task] : std::exchange(tasks_, {})) task->sink({.failure = reason});
}

}  // namespace estafet
