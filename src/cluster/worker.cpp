#include "cluster/worker.h"

#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/courier/courier.h"
#include "model/loading/adapter_sites.h"
#include "net/interfaces.h"

namespace estafet {
namespace {

// After a step UCC is looked at ever more rarely, and in the end not at all.
constexpr Duration kFirstRest = std::chrono::microseconds(500);
constexpr Duration kLastRest = std::chrono::seconds(2);

enum GroupId : uint8_t { kTensorGroup = 1, kExpertGroup, kEvenPipe, kOddPipe };

// Only the last stage has logits.
void drop_outputs(Step& step) {
  for (StepEntry& entry : step.entries) {
    entry.samples = false;
    entry.scored = {};
  }
}

// Left alone, NCCL listens on the first interface that is not loopback, and on a fixed port for diagnosis.
void confine_nccl_to(const net::Interface& interface, bool spans_hosts) {
  setenv("NCCL_SOCKET_IFNAME", ("=" + interface.name).c_str(), /*replace=*/0);
  setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);
  if (!spans_hosts) setenv("NCCL_IB_DISABLE", "1", /*replace=*/0);
}

// A worker's transport carries nothing but parcels.
class CourierListener final : public TransportListener {
 public:
  CourierListener(Courier& courier, Transport& transport) : courier_(courier), transport_(transport) {}

  void on_link_up(LinkId link) override { courier_.on_link_up(link); }
  void on_link_down(LinkId link, const std::string& reason) override { courier_.on_link_down(link, reason); }

  void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) override {
    if (courier_.on_message(link, header, payload, Clock::now())) return;
    transport_.close(link);
    courier_.on_link_down(link, "the peer sent a message that is not for a rank");
  }

 private:
  Courier& courier_;
  Transport& transport_;
};

}  // namespace

Worker::Worker(WorkerOptions options)
    : options_(std::move(options)),
      connection_(net::ControlConnection::dial(options_.head, options_.patience)),
      address_(options_.collective_host ? *options_.collective_host
                                        : net::address_towards(options_.head.host).to_string()),
      world_(options_.rank, options_.topology.ranks(), options_.eager_wait) {
  const net::Interface interface = net::find_local_address(address_, net::list_interfaces(), "VLLM_HOST_IP").interface;
  net::UccWorld::confine_to(interface, options_.spans_hosts);
  confine_nccl_to(interface, options_.spans_hosts);
  add_groups();
  control::ToWorker reply;
  try {
    connection_->shake_hands(net::Role::kCaller, options_.secret, options_.patience);
    send(control::Join{.terms = options_.terms, .rank = options_.rank, .address = address_});
    reply =
        control::decode_at_worker(connection_->receive(net::ControlConnection::kMaxMessageBytes, options_.patience));
  } catch (const Error& error) {
    fail(ErrorKind::kUnavailable, "cannot join the head at {}: {}", options_.head.to_string(), error.what());
  }
  if (const auto* refusal = std::get_if<control::Farewell>(&reply)) throw Error(ErrorKind::kInvalid, refusal->reason);
  std::thread([this] { run_until_failure("estafet-head", [this] { listen(); }); }).detach();
}

void Worker::serve(Model& model, CollectiveOps& collectives, Drafter* drafter, control::Loaded loaded) {
  if (const AdapterSites* sites = model.adapter_sites()) loaded.adaptable_modules = sites->modules();
  send(std::move(loaded));
  auto start = std::get<control::Start>(inbox_.take().value());
  shard_.emplace(model, start.geometry, start.staging, drafter);
  world_.connect([this](std::string_view own) {
    send(control::Addresses{std::string(own)});
    return std::get<control::Addresses>(inbox_.take().value()).bytes;
  });
  for (const auto& [group, pipe] : groups_) collectives.connect(*group, pipe);
  if (start.transport) {
    if (start.transport->host.empty()) start.transport->host = options_.transfer_host.value_or(address_);
    transport_ = options_.open_transport(*start.transport);
  }
  send(control::Started{transport_ ? transport_->endpoint() : Endpoint{}});
  if (transport_) {
    std::thread([&] { run_until_failure("estafet-kv", [&] { run_courier(start.idle_link_duration); }); }).detach();
  }

  run_steps(start.overlap);
}

// The calls are those that the head's StepDriver makes of its executor.
void Worker::run_steps(bool overlap) {
  std::deque<Step> in_flight;
  const auto collect = [&] {
    std::vector<EntryResult> results = shard_->collect(in_flight.front());
    in_flight.pop_front();
    if (!options_.topology.reports_tokens(options_.rank)) results.clear();
    send(control::StepDone{std::move(results)});
  };
  const auto sample = [&](const StepMasks& masks) {
    shard_->sample(in_flight.back(), masks);
    if (!overlap) collect();
  };
  while (true) {
    control::ToWorker message = next_for_steps();
    if (auto* step = std::get_if<Step>(&message)) {
      if (next_stage_) drop_outputs(*step);
      shard_->launch(in_flight.emplace_back(std::move(*step)), {});
      if (!in_flight.back().has_masks()) sample({});
    } else if (const auto* load = std::get_if<AdapterLoad>(&message)) {
      shard_->load_adapter(*load);
    } else if (std::holds_alternative<control::Collect>(message)) {
      collect();
    } else {
      sample(std::get<control::Masks>(message).masks);
    }
  }
}

void Worker::leave(const std::string& reason) {
  log_error("{}: {}", options_.topology.describe(options_.rank), reason);
  connection_->offer(control::encode_for_head(control::Farewell{reason}));
  std::_Exit(EXIT_FAILURE);
}

void Worker::add_groups() {
  const Topology& topology = options_.topology;
  const int rank = options_.rank;
  const Sharding sharding = topology.sharding_of(rank);
  if (sharding.tensor.count > 1) peers_.tensor = &world_.add_group(kTensorGroup, topology.tensor_group(rank));
  if (sharding.expert.count > 1) peers_.expert = &world_.add_group(kExpertGroup, topology.expert_group(rank));
  for (Collective* group : {peers_.tensor, peers_.expert}) {
    if (group != nullptr) groups_.emplace_back(group, nullptr);
  }
  const auto pipe_after = [&](int stage, int sender) {
    Collective& pair = world_.add_group(stage % 2 == 0 ? kEvenPipe : kOddPipe, {sender, sender + topology.tensor});
    std::unique_ptr<Pipe> pipe = net::make_pipe(pair);
    groups_.emplace_back(&pair, pipe.get());
    return pipe;
  };
  const auto [stage, stages] = sharding.stage;
  if (stage > 0) previous_stage_ = pipe_after(stage - 1, rank - topology.tensor);
  if (stage + 1 < stages) next_stage_ = pipe_after(stage, rank);
  peers_.previous_stage = previous_stage_.get();
  peers_.next_stage = next_stage_.get();
}

void Worker::run_until_failure(const char* thread_name, const std::function<void()>& loop) {
  pthread_setname_np(pthread_self(), thread_name);
  try {
    loop();
  } catch (const std::exception& error) {
    leave(error.what());
  }
}

void Worker::listen() {
  while (true) {
    control::ToWorker message;
    try {
      message = control::decode_at_worker(connection_->receive());
    } catch (const Error& error) {
      leave(fmt::format("the head is lost: {}", error.what()));
    }
    if (auto* order = std::get_if<CourierOrder>(&message)) {
      orders_.put(std::move(*order));
      transport_->wake();
    } else if (const auto* request = std::get_if<control::CellRequest>(&message)) {
      answer(*request);
    } else if (const auto* discard = std::get_if<control::Discard>(&message)) {
      shard_->discard(discard->staged, discard->pool, discard->pages);
    } else if (std::holds_alternative<control::Ping>(message)) {
      send(control::Ping{});
    } else if (const auto* farewell = std::get_if<control::Farewell>(&message)) {
      if (!farewell->reason.empty()) leave(farewell->reason);
      std::_Exit(EXIT_SUCCESS);
    } else {
      inbox_.put(std::move(message));
    }
  }
}

void Worker::answer(const control::CellRequest& request) {
  control::Cells cells;
  if (request.bytes) {
    shard_->write_parcel(request.cells, std::as_bytes(std::span(*request.bytes)));
  } else {
    cells.bytes.resize(parcel_bytes(shard_->layout(), request.cells.slices));
    shard_->read_parcel(request.cells, std::as_writable_bytes(std::span(cells.bytes)));
  }
  send(std::move(cells));
}

void Worker::run_courier(Duration idle_link_duration) {
  Courier courier(*shard_, options_.rank % options_.topology.ranks_per_replica(), *transport_, idle_link_duration);
  CourierListener listener(courier, *transport_);
  while (true) {
    while (std::optional<CourierOrder> order = orders_.take(Duration{})) courier.obey(std::move(*order), Clock::now());
    const Duration sleep = courier.work(Clock::now());
    for (CourierReport& report : courier.take_reports()) send(std::move(report));
    transport_->poll(listener, sleep);
  }
}

control::ToWorker Worker::next_for_steps() {
  for (Duration rest = kFirstRest;; rest *= 2) {
    std::optional<control::ToWorker> message = inbox_.take(rest < kLastRest ? std::optional(rest) : std::nullopt);
    if (message) return std::move(*message);
    world_.progress();
  }
}

}  // namespace estafet
