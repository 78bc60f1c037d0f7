#include "engine/instance.h"

#include <chrono>
#include <utility>

#include "cache/host_copy.h"

namespace estafet {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTickInterval = 20ms;
// A round ends after so many, so that what peers send is heard during a long transfer.
constexpr int kParcelsPerRound = 8;

// Only leases and links have deadlines, so an instance with neither sleeps.
Duration longest_sleep(const Exchange& exchange) {
  if (!exchange.outbox.commands.empty()) return {};
  if (!exchange.idle()) return 2 * kTickInterval;
  return exchange.fetcher.has_links() ? Duration(1s) : Duration(1h);
}

}  // namespace

// Locks the core. On leaving it settles the core, and wakes the threads that may now have work.
class Instance::Change {
 public:
  enum class By : uint8_t { kOthers, kTransfers };

  explicit Change(Instance& instance, By by = By::kOthers) : instance_(instance), by_(by), lock_(instance.mutex_) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    const bool may_step = settle() || by_ == By::kOthers;
    lock_.unlock();
    if (may_step) instance_.changed_.notify_one();
  }

  void wait_for_another() {
    if (!settle()) instance_.changed_.wait(lock_);
  }

 private:
  bool settle() {
    const bool may_step = instance_.core_.settle();
    const Exchange* exchange = instance_.core_.exchange();
    if (by_ == By::kOthers && exchange != nullptr && (!exchange->idle() || !exchange->outbox.commands.empty())) {
      instance_.transport_->wake();
    }
    return may_step;
  }

  Instance& instance_;
  By by_;
  std::unique_lock<std::mutex> lock_;
};

Instance::Instance(Model& model, const EngineOptions& options, EngineObserver& observer,
                   std::unique_ptr<Transport> transport, TimeSource now)
    : model_(model),
      cache_(model.allocate_cache(options.geometry)),
      transport_(std::move(transport)),
      core_(
          options, cache_.layout(), [this](int pool, Range pages) { cache_.discard(pool, pages); }, observer,
          std::move(now), transport_ ? transport_->endpoint() : Endpoint{}) {
  ESTAFET_CHECK(options.transfer.has_value() == (transport_ != nullptr));
  if (transport_) staging_ = core_.exchange()->holder.staging();
  if (!options.trace_file.empty()) trace_.emplace(options.trace_file, core_.now());
}

RequestId Instance::submit(Request request, OutputSink sink) {
  const Change change(*this);
  return core_.submit(std::move(request), std::move(sink));
}

void Instance::stop_choice(RequestId id, int choice) {
  const Change change(*this);
  core_.stop_choice(id, choice);
}

void Instance::abort(RequestId id) {
  const Change change(*this);
  core_.abort(id);
}

void Instance::decline(const FetchRequest& fetch) {
  const Change change(*this);
  if (transport_) core_.exchange()->fetcher.release(fetch, core_.now());
}

void Instance::decline(const OfferRequest& offer) {
  const Change change(*this);
  if (transport_) core_.exchange()->holder.withdraw(offer.lease, core_.now());
}

void Instance::reset_prefix_cache() {
  const Change change(*this);
  core_.reset_prefix_cache();
}

EngineStatus Instance::status() const {
  const std::scoped_lock lock(mutex_);
  return core_.status();
}

std::optional<Ticket> Instance::address() const { return core_.address(); }

void Instance::fail_all(const std::string& reason) {
  const Change change(*this);
  core_.fail_all(reason);
}

void Instance::stop() {
  const Change change(*this);
  stopping_ = true;
  if (transport_) transport_->wake();
}

std::optional<Step> Instance::take_step() {
  const Change change(*this);
  return core_.take_step();
}

std::optional<Step> Instance::wait_for_step() {
  Change change(*this);
  while (!stopping_) {
    if (std::optional<Step> step = core_.take_step()) return step;
    change.wait_for_another();
  }
  return std::nullopt;
}

void Instance::run(const Step& step) {
  const Time start = core_.now();
  std::vector<Time> layer_ends;
  std::vector<EntryResult> results = run_step(model_, cache_, step, [&](int layer) {
    if (trace_) layer_ends.push_back(core_.now());
    return on_layer_computed(step, layer);
  });
  for (const Staging& staging : step.staging) {
    if (!results.empty()) cache_.copy_to_host(staging_->plan(cache_.layout(), staging), staging_->memory());
  }
  const Time end = core_.now();
  if (trace_) trace_->record(step, start, layer_ends, end);
  const Change change(*this);
  if (!stopping_) core_.finish_step(step, std::move(results), end - start);
}

bool Instance::on_layer_computed(const Step& step, int layer) {
  const std::scoped_lock lock(mutex_);
  if (core_.on_layer_computed(step, layer)) transport_->wake();
  return !stopping_ && core_.is_wanted(step);
}

bool Instance::pump() {
  send_commands();
  int parcels = 0;
  while (parcels < kParcelsPerRound && send_parcel()) ++parcels;

  Duration sleep{};
  bool stopping = false;
  {
    const std::scoped_lock lock(mutex_);
    stopping = stopping_;
    if (!stopping && parcels < kParcelsPerRound) sleep = longest_sleep(*core_.exchange());
  }
  if (stopping) send_commands();
  transport_->poll(*this, sleep);

  if (core_.now() - last_tick_ >= kTickInterval) {
    const Change change(*this, Change::By::kTransfers);
    last_tick_ = core_.now();
    core_.tick();
  }
  return !stopping;
}

void Instance::send_commands() {
  std::vector<LinkCommand> commands;
  {
    const std::scoped_lock lock(mutex_);
    commands.swap(core_.exchange()->outbox.commands);
  }
  for (auto& [link, action] : commands) {
    if (auto* message = std::get_if<wire::Message>(&action)) {
      transport_->send(link, wire::encode(std::move(*message)));
    } else if (const auto* endpoint = std::get_if<Endpoint>(&action)) {
      transport_->connect(link, *endpoint);
    } else {
      transport_->close(link);
    }
  }
}

bool Instance::send_parcel() {
  std::optional<OutgoingParcel> parcel;
  {
    const std::scoped_lock lock(mutex_);
    parcel =
        core_.exchange()->holder.next_parcel([this](LinkId link) { return transport_->has_room(link); },
                                             static_cast<int64_t>(transport_->preferred_payload_bytes()), core_.now());
  }
  if (!parcel) return false;
  transport_->send(parcel->link, wire::encode(std::move(parcel->header)), parcel->bytes, [&](std::byte* payload) {
    if (parcel->from_host) {
      copy_runs(parcel->runs, staging_->memory(), payload);
    } else {
      cache_.copy_to_host(parcel->runs, payload);
    }
  });
  const Change change(*this, Change::By::kTransfers);
  parcel.reset();  // pages are let go under the lock
  return true;
}

void Instance::store(IncomingParcel parcel, const std::byte* payload) {
  cache_.copy_from_host(parcel.runs, payload);
  cache_.zero(parcel.zeroing);
  const Change change(*this, Change::By::kTransfers);
  parcel.pages = nullptr;
  core_.exchange()->fetcher.on_stored(parcel.fetch, core_.now());
}

void Instance::on_link_up(LinkId link) {
  const Change change(*this, Change::By::kTransfers);
  if (Transport::is_incoming(link)) core_.exchange()->holder.on_link_up(link);
}

void Instance::on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) {
  std::optional<IncomingParcel> parcel;
  {
    const Change change(*this, Change::By::kTransfers);
    parcel = core_.exchange()->receive(link, Transport::is_incoming(link), header, payload.size(), core_.now());
  }
  if (parcel) store(std::move(*parcel), payload.data());
}

void Instance::on_link_down(LinkId link, const std::string& reason) {
  const Change change(*this, Change::By::kTransfers);
  core_.exchange()->on_link_down(link, reason, core_.now());
}

}  // namespace estafet
