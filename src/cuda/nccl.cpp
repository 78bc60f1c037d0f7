#include "cuda/nccl.h"

#include <algorithm>
#include <functional>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/types.h"
#include "cuda/launches.h"
#include "cuda/memory.h"

namespace estafet::cuda {
namespace {

// Bytes are all that moves, so no layout changes a sum.
constexpr int kNcclUint8 = 1;

template <typename Function>
struct NcclFunction {
  NcclFunction(Device& device, const char* name) : call(reinterpret_cast<Function*>(device.nccl_function(name))) {}

  Function* call;
};

// Runs `step` on every rank, and throws on all if it threw on any. So they stay in step.
void on_all_ranks(Collective& group, const std::function<void()>& step) {
  std::array<char, 256> own{};
  try {
    step();
  } catch (const Error& error) {
    std::string_view(error.what()).copy(own.data(), own.size() - 1);
  }
  for (const auto& failure : gather_values(group, own)) {
    if (failure.front() != '\0') throw Error(ErrorKind::kUnavailable, failure.data());
  }
}

// Its stream is its own, so that work which never ends holds nothing else up.
class NcclTrial {
 public:
  NcclTrial(const std::shared_ptr<Device>& device, const Collective& group)
      : rank_(group.rank()),
        ranks_(group.size()),
        stream_(device->make_stream()),
        host_(device, MemoryKind::kPinned, 2 * ranks_ * kPieceBytes),
        memory_(device, MemoryKind::kDevice, host_.size()) {}

  Stream& stream() { return *stream_; }

  void gather(const Nccl& nccl, bool in_graph) {
    const Launch launch = nccl.all_gather(memory_.as<std::byte>(), kPieceBytes);
    fill([&](int piece) { return piece == rank_ ? piece : -1; });
    in_graph ? stream_->replay(*stream_->capture({&launch, 1})) : stream_->launch(launch);
    expect(0, [](int piece) { return piece; });
  }

  void exchange(const Nccl& nccl) {
    std::vector<int64_t> edges(ranks_ + 1);
    for (int rank = 0; rank <= ranks_; ++rank) edges[rank] = rank * kPieceBytes;
    fill([&](int piece) { return piece < ranks_ ? rank_ * ranks_ + piece : -1; });
    nccl.all_to_all(*stream_, {memory_.as<std::byte>(), edges}, {memory_.as<std::byte>() + edges.back(), edges});
    expect(ranks_, [&](int piece) { return piece * ranks_ + rank_; });
  }

 private:
  static constexpr int64_t kPieceBytes = int64_t{96} << 10U;
  // NCCL connects at first use. Where the bus drops what GPUs send each other, it then waits for ever.
  static constexpr auto kPatience = std::chrono::seconds(60);

  static std::byte byte_of(int64_t seed, int64_t index) { return static_cast<std::byte>(mix64(mix64(seed) + index)); }

  void fill(const std::function<int(int)>& seed_of) {
    for (int64_t index = 0; index < kPieceBytes * 2 * ranks_; ++index) {
      host_.data()[index] = byte_of(seed_of(static_cast<int>(index / kPieceBytes)), index % kPieceBytes);
    }
    stream_->copy(memory_.data(), host_.data(), host_.size());
  }

  void expect(int first_piece, const std::function<int(int)>& seed_of) {
    stream_->copy(host_.data(), memory_.data(), host_.size());
    const Time deadline = Clock::now() + kPatience;
    for (const auto end = stream_->mark(); !end->reached(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      if (Clock::now() > deadline) fail(ErrorKind::kUnavailable, "its trial did not end in {} s", kPatience.count());
    }
    const std::byte* arrived = host_.data() + first_piece * kPieceBytes;
    for (int64_t index = 0; index < kPieceBytes * ranks_; ++index) {
      if (arrived[index] != byte_of(seed_of(static_cast<int>(index / kPieceBytes)), index % kPieceBytes)) {
        fail(ErrorKind::kInternal, "its trial moved wrong bytes");
      }
    }
  }

  int rank_;
  int ranks_;
  std::unique_ptr<Stream> stream_;
  Allocation host_;
  Allocation memory_;
};

bool share_a_gpu(const Device& device, Collective& group) {
  const auto identities = gather_values(group, device.info().identity);
  return std::set(identities.begin(), identities.end()).size() < identities.size();
}

}  // namespace

// As nccl.h has declared them since version 2.7.
struct Nccl::Functions {
  Device& device;
  NcclFunction<const char*(int)> error_string{device, "ncclGetErrorString"};
  NcclFunction<int(NcclId*)> make_id{device, "ncclGetUniqueId"};
  NcclFunction<int(void**, int, NcclId, int)> join{device, "ncclCommInitRank"};
  NcclFunction<int(void*)> abort{device, "ncclCommAbort"};
  NcclFunction<int(const void*, void*, size_t, int, void*, void*)> all_gather{device, "ncclAllGather"};
  NcclFunction<int(const void*, size_t, int, int, void*, void*)> send{device, "ncclSend"};
  NcclFunction<int(void*, size_t, int, int, void*, void*)> receive{device, "ncclRecv"};
  NcclFunction<int()> start_group{device, "ncclGroupStart"};
  NcclFunction<int()> end_group{device, "ncclGroupEnd"};
};

Nccl::Nccl(Device& device) : functions_(std::make_unique<Functions>(Functions{device})) {}

Nccl::~Nccl() {
  if (communicator_ != nullptr) functions_->abort.call(communicator_);
}

NcclId Nccl::make_id() const {
  NcclId id;
  check(functions_->make_id.call(&id), "start");
  return id;
}

void Nccl::join(Stream& stream, const NcclId& id, int rank, int ranks) {
  stream.handle();  // NCCL takes the thread's current device
  void* communicator = nullptr;
  check(functions_->join.call(&communicator, ranks, id, rank), "connect the ranks");
  communicator_ = communicator;
  rank_ = rank;
  ranks_ = ranks;
}

Launch Nccl::all_gather(Global<std::byte> pieces, int64_t piece_bytes) const {
  const auto call = [](const LibraryCall& gather, void* stream) {
    const auto& nccl = *static_cast<const Nccl*>(gather.context);
    nccl.check(
        nccl.functions_->all_gather.call((gather.memory + nccl.rank_ * gather.bytes).address, gather.memory.address,
                                         gather.bytes, kNcclUint8, nccl.communicator_, stream),
        "gather");
  };
  return make_launch(kLibraryCall, 1, 0, LibraryCall{call, this, pieces, piece_bytes});
}

void Nccl::all_to_all(Stream& stream, RankPieces sent, RankPieces received) const {
  void* handle = stream.handle();
  int status = functions_->start_group.call();
  const auto post = [&](auto* function, RankPieces pieces, int rank) {
    const int64_t bytes = pieces.edges[rank + 1] - pieces.edges[rank];
    if (status != 0 || bytes == 0) return;
    status = function((pieces.memory + pieces.edges[rank]).address, bytes, kNcclUint8, rank, communicator_, handle);
  };
  for (int rank = 0; rank < ranks_; ++rank) {
    post(functions_->send.call, sent, rank);
    post(functions_->receive.call, received, rank);
  }
  const int ended = functions_->end_group.call();
  check(status != 0 ? status : ended, "exchange");
}

void Nccl::check(int status, const char* action) const {
  if (status == 0) return;
  fail(ErrorKind::kUnavailable, "NCCL failed to {}: {} (NCCL_DEBUG=WARN shows more)", action,
       functions_->error_string.call(status));
}

CheckedNccl connect_nccl(const std::shared_ptr<Device>& device, Collective& group, bool wanted, bool graphs) {
  const auto report = [&](LogLevel level, const std::string& text) {
    if (group.rank() == 0) write_log(level, "{}", fmt::make_format_args(text));
  };
  const auto through_host = [&](LogLevel level, std::string_view reason) {
    report(level, fmt::format("{} ranks exchange through the host's memory, not NCCL: {}", group.size(), reason));
    return CheckedNccl{};
  };
  if (share_a_gpu(*device, group)) return through_host(LogLevel::kInfo, "some share a GPU");
  if (std::ranges::count(gather_values<int>(group, wanted), 0) > 0) {
    return through_host(LogLevel::kInfo, "ESTAFET_NCCL is 0");
  }
  NcclTrial trial(device, group);
  CheckedNccl checked;  // it ends before the trial, whose memory cannot be released under a stuck kernel
  try {
    NcclId id;
    on_all_ranks(group, [&] {
      checked.nccl = std::make_unique<Nccl>(*device);
      if (group.rank() == 0) id = checked.nccl->make_id();
    });
    id = gather_values(group, id).front();
    on_all_ranks(group, [&] { checked.nccl->join(trial.stream(), id, group.rank(), group.size()); });
    on_all_ranks(group, [&] { trial.gather(*checked.nccl, /*in_graph=*/false); });
    on_all_ranks(group, [&] { trial.exchange(*checked.nccl); });
    checked.in_graphs = std::ranges::count(gather_values<int>(group, graphs), 0) == 0;
    if (checked.in_graphs) on_all_ranks(group, [&] { trial.gather(*checked.nccl, /*in_graph=*/true); });
  } catch (const Error& error) {
    const char* remedy = checked.in_graphs ? " in a graph, which --enforce-eager avoids" : "";
    return through_host(LogLevel::kWarning,
                        fmt::format("{}{}. Answers are the same, but slower", error.what(), remedy));
  }
  report(LogLevel::kInfo, fmt::format("{} ranks exchange by NCCL, which passed the start-up check", group.size()));
  return checked;
}

}  // namespace estafet::cuda
