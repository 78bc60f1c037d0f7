#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cache/token_chain.h"
#include "transfer/options.h"
#include "transfer/planner.h"
#include "transfer/ticket.h"

namespace estafet {

// How two instances compare tokens, whatever their block sizes: a prefix hash after every link of their chain,
// and one after the last token.
struct TokenHashes {
  static TokenHashes of(const TokenChain& chain, int tokens);

  // How many leading tokens are known to be the same in both.
  int matching(const TokenHashes& other) const;

  int tokens = 0;
  std::vector<PrefixHash> hashes;
};

}  // namespace estafet

// A reader connects to a holder. Pull and push are one exchange, and differ only in when it starts:
//
//   holder: Hello   reader: Open   holder: Ready   reader: Read   holder: Parcel...   reader: Release
//
// Read and Parcel go between the ranks that need and hold the cells, and the rest between the engines.
// No page number or memory address crosses the wire. Before changing a message, see kWireVersion.
namespace estafet::wire {

// Chosen by the reader, and new for each attempt, so a late message matches nothing.
using FetchId = uint64_t;
// Chosen by the holder, in ascending order, for each Ready.
using GrantId = uint64_t;

struct Hello {
  std::string engine_id;
  std::string incarnation;
  std::string identity;
  std::string arithmetic;
  std::vector<Part> parts;
  int64_t lease_milliseconds = 0;
  bool refers = false;  // the head of several ranks: it has no KV, and answers Open with a Referral
  std::vector<WorkerCard> workers;
};

struct Open {
  FetchId fetch = 0;
  std::string lease;
  int64_t wait_milliseconds = 0;  // for a lease that does not exist yet
  int tokens = 0;
  std::vector<PrefixHash> hashes;  // see TokenHashes

  // Within bounds, whatever the peer sent.
  Duration wait() const;
};

// Sent once the holder has pages for the prompt. The reader takes none before that, so two full pools cannot wait
// for each other.
struct Ready {
  FetchId fetch = 0;
  int matching_tokens = 0;
  GrantId grant = 0;
};

struct Read {
  FetchId fetch = 0;
  GrantId grant = 0;
  std::string key;  // see grant_key()
  Range tokens;
  std::vector<PartHeads> heads;
  bool to_device = false;  // the reader can take a DevicePayload
};

// A payload that goes from GPU to GPU, apart from its message.
struct DevicePayload {
  uint64_t tag = 0;
  int64_t bytes = 0;
  uint64_t checksum = 0;
};

// The payload is the parcel of these slices of the Read's heads.
struct Parcel {
  FetchId fetch = 0;
  std::vector<Slice> slices;
  bool mixed_arithmetic = false;  // the holder has used KV of other arithmetic than its Hello names
  std::optional<DevicePayload> on_device;
};

struct Refuse {
  FetchId fetch = 0;
  bool try_again = false;
  std::string reason;
};

struct Release {
  std::string lease;
  bool may_precede_offer = false;
};

// From a reader it extends the leases that it has opened. The holder echoes it.
struct Heartbeat {};

// The address of the rank that has the lease.
struct Referral {
  FetchId fetch = 0;
  Ticket rank;
};

using Message = std::variant<Hello, Open, Ready, Read, Parcel, Refuse, Release, Heartbeat, Referral>;

std::string encode(Message message);
// Throws kInvalid.
Message decode(std::string_view bytes);

}  // namespace estafet::wire
