// Each pair of ranks has a Unix socket. As in NCCL, the two ends must agree on a message's size, and on whether it was
// captured in a graph. Here it is a fault if they do not.
#include "emulator/nccl.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "cuda/nccl.h"
#include "emulator/machine.h"
#include "emulator/settings.h"

namespace estafet::emulator {
namespace {

enum NcclStatus : uint8_t { kSuccess = 0, kSystemError = 2, kInvalidArgument = 4 };

struct Communicator {
  int rank = 0;
  std::vector<FileDescriptor> sockets;  // by rank; its own has the two ends of one pair
  FileDescriptor own_end;
};

using CommunicatorHandle = std::shared_ptr<Communicator>;

struct Transfer {
  CommunicatorHandle communicator;
  const void* address = nullptr;
  size_t bytes = 0;
  int peer = 0;
  bool sends = false;

  int socket() const {
    return !sends && peer == communicator->rank ? communicator->own_end.get() : communicator->sockets[peer].get();
  }
};

// A transfer on its way: a word that both ends must agree on, and then the bytes.
struct Message {
  std::vector<std::byte> bytes;
  size_t done = 0;
};

struct OpenGroup {
  std::vector<Transfer> transfers;
  WorkSink* stream = nullptr;
};

thread_local std::optional<OpenGroup> open_group;

Fault move_messages(std::span<const Transfer> transfers, std::span<Message> messages) {
  while (true) {
    std::vector<pollfd> waiting;
    for (size_t index = 0; index < transfers.size(); ++index) {
      auto& [bytes, done] = messages[index];
      const Transfer& transfer = transfers[index];
      if (done == bytes.size()) continue;
      const ssize_t moved =
          transfer.sends ? send(transfer.socket(), &bytes[done], bytes.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL)
                         : recv(transfer.socket(), &bytes[done], bytes.size() - done, MSG_DONTWAIT);
      if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR)) return "a rank has left its communicator";
      done += std::max<ssize_t>(moved, 0);
      if (done < bytes.size()) waiting.push_back({transfer.socket(), transfer.sends ? short{POLLOUT} : short{POLLIN}});
    }
    if (waiting.empty()) return std::nullopt;
    poll(waiting.data(), waiting.size(), -1);
  }
}

Fault run_transfers(std::span<const Transfer> transfers, bool captured) {
  const auto word_of = [&](const Transfer& transfer) { return 2 * transfer.bytes + (captured ? 1 : 0); };
  std::vector<Message> messages;
  for (const Transfer& transfer : transfers) {
    const std::byte* memory = machine().memory.find(transfer.address, transfer.bytes);
    if (memory == nullptr) return "a collective on memory that is not the device's";
    const size_t word = word_of(transfer);
    std::vector<std::byte>& bytes = messages.emplace_back().bytes;
    bytes.resize(sizeof word + transfer.bytes);
    std::memcpy(bytes.data(), &word, sizeof word);
    std::memcpy(&bytes[sizeof word], memory, transfer.bytes);
  }
  machine().mutex.unlock();
  Fault fault = move_messages(transfers, messages);
  machine().mutex.lock();
  for (size_t index = 0; index < transfers.size() && !fault; ++index) {
    const Transfer& transfer = transfers[index];
    if (transfer.sends) continue;
    std::vector<std::byte>& bytes = messages[index].bytes;
    const size_t word = word_of(transfer);
    if (std::memcmp(bytes.data(), &word, sizeof word) != 0) return "ranks that disagree on a collective";
    if (settings().planted == Planted::kNcclBytes) bytes.back() ^= std::byte{1};
    std::memcpy(machine().memory.find(transfer.address, transfer.bytes), &bytes[sizeof word], transfer.bytes);
  }
  ++counts().nccl_calls;
  return fault;
}

int start_group() {
  open_group.emplace();
  return kSuccess;
}

int end_group() {
  OpenGroup group = std::exchange(open_group, std::nullopt).value();
  if (group.transfers.empty()) return kSuccess;
  group.stream->add([transfers = std::move(group.transfers), captured = group.stream->is_capturing()] {
    return run_transfers(transfers, captured);
  });
  return kSuccess;
}

template <bool kSends>
int post_transfer(const void* address, size_t bytes, int type, int peer, void* communicator, void* stream) {
  const CommunicatorHandle& handle = *static_cast<CommunicatorHandle*>(communicator);
  if (!open_group || type != 1 || peer < 0 || peer >= std::ssize(handle->sockets)) return kInvalidArgument;
  open_group->transfers.push_back({handle, address, bytes, peer, kSends});
  open_group->stream = static_cast<WorkSink*>(stream);
  return kSuccess;
}

int gather_from_all(const void* own, void* all, size_t bytes, int type, void* communicator, void* stream) {
  start_group();
  int status = kSuccess;
  for (int peer = 0; peer < std::ssize((*static_cast<CommunicatorHandle*>(communicator))->sockets); ++peer) {
    status |= post_transfer<true>(own, bytes, type, peer, communicator, stream);
    status |=
        post_transfer<false>(static_cast<std::byte*>(all) + peer * bytes, bytes, type, peer, communicator, stream);
  }
  return status | end_group();
}

int make_unique_id(cuda::NcclId* id) {
  *id = {};
  ("/tmp/estafet-nccl-" + random_hex(16)).copy(id->bytes.data(), id->bytes.size() - 1);
  return kSuccess;
}

// Each rank calls those before it. The sockets have paths, so that they reach across network namespaces.
int join_communicator(void** result, int ranks, cuda::NcclId id, int rank) {
  const auto address_of = [&](int each) {
    sockaddr_un address{.sun_family = AF_UNIX};
    fmt::format("{}-{}", id.bytes.data(), each).copy(address.sun_path, sizeof address.sun_path - 1);
    return address;
  };
  const auto make_socket = [] { return FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); };
  const sockaddr_un own = address_of(rank);
  const FileDescriptor listener = make_socket();
  std::array<int, 2> pair{};
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0 ||
      listen(listener.get(), ranks) != 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) {
    return kSystemError;
  }
  const auto communicator = std::make_shared<Communicator>(rank, std::vector<FileDescriptor>(ranks));
  communicator->sockets[rank] = FileDescriptor(pair[0]);
  communicator->own_end = FileDescriptor(pair[1]);
  for (int peer = 0; peer < rank; ++peer) {
    const sockaddr_un address = address_of(peer);
    const int caller = (communicator->sockets[peer] = make_socket()).get();
    while (connect(caller, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    ESTAFET_CHECK(write(caller, &rank, sizeof rank) == sizeof rank);
  }
  for (int accepted = rank + 1; accepted < ranks; ++accepted) {
    FileDescriptor caller(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    int peer = 0;
    ESTAFET_CHECK(read(caller.get(), &peer, sizeof peer) == sizeof peer);
    communicator->sockets.at(peer) = std::move(caller);
  }
  unlink(own.sun_path);
  *result = new CommunicatorHandle(communicator);
  return kSuccess;
}

int abort_communicator(void* communicator) {
  const std::unique_ptr<CommunicatorHandle> handle(static_cast<CommunicatorHandle*>(communicator));
  for (const FileDescriptor& socket : (*handle)->sockets) shutdown(socket.get(), SHUT_RDWR);
  return kSuccess;
}

const char* describe_status(int status) { return status == kSystemError ? "a system call failed" : "invalid usage"; }

}  // namespace

void* nccl_function(std::string_view name) {
  const auto any = [](auto* function) { return reinterpret_cast<void*>(function); };
  const std::map<std::string_view, void*> functions{{"ncclGetErrorString", any(describe_status)},
                                                    {"ncclGetUniqueId", any(make_unique_id)},
                                                    {"ncclCommInitRank", any(join_communicator)},
                                                    {"ncclCommAbort", any(abort_communicator)},
                                                    {"ncclAllGather", any(gather_from_all)},
                                                    {"ncclSend", any(&post_transfer<true>)},
                                                    {"ncclRecv", any(&post_transfer<false>)},
                                                    {"ncclGroupStart", any(start_group)},
                                                    {"ncclGroupEnd", any(end_group)}};
  if (!settings().nccl) fail(ErrorKind::kUnavailable, "libnccl.so.2 cannot be loaded");
  return functions.at(name);
}

}  // namespace estafet::emulator
