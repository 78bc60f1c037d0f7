#include "cuda/nccl.h"

#include "base/error.h"
#include "cuda/launches.h"

namespace estafet::cuda {
namespace {

// Bytes are all that moves, so no layout changes a sum.
constexpr int kNcclUint8 = 1;

template <typename Function>
struct NcclFunction {
  NcclFunction(Device& device, const char* name) : call(reinterpret_cast<Function*>(device.nccl_function(name))) {}

  Function* call;
};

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

}  // namespace estafet::cuda
