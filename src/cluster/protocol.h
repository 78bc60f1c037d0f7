#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/steps/step.h"
#include "net/ucx_transport.h"
#include "transfer/cell_access.h"
#include "transfer/orders.h"

// What the head, which has every engine of a server, and its workers say to each other. Start-up goes:
//
//   worker: Join   head: Welcome   worker: Loaded   head: Start   both: Addresses...   worker: Started
namespace estafet::control {

// Ranks compare it as one of their Terms. Raise it with any change to the messages below.
inline constexpr int kProtocolVersion = 6;

// Settings that every rank must share, by name.
using Terms = std::vector<std::pair<std::string, std::string>>;

// Its form never changes, so that another release is refused by its terms.
struct Join {
  Terms terms;
  int rank = 0;
  std::string address;  // of its host, for messages
};

struct Welcome {};

struct Loaded {
  std::string identity;
  std::string tower_identity;  // empty if it takes no images
  std::string arithmetic;
  std::vector<PartShare> shares;
  int64_t weight_bytes = 0;
  int host = 0;                 // the first rank that was started together with it
  int64_t available_bytes = 0;  // there, before loading
  int64_t borrowed_bytes = 0;   // of the weights, that other ranks or instances account for
  std::vector<AdaptableModule> adaptable_modules;
};

struct Start {
  PageGeometry geometry;
  PageGeometry staging;
  // With an empty host, the worker uses the interface on which it reaches the head.
  std::optional<UcxTransportOptions> transport;
  Duration idle_link_duration{};
  bool overlap = false;  // a step is answered at a Collect, and not as soon as it is sampled
};

// A worker's own for UCC, or everyone's.
struct Addresses {
  std::string bytes;
};

struct Started {
  Endpoint courier;
};

// Follows a Step that has masked entries, which is sampled then.
struct Masks {
  StepMasks masks;
};

// Asks for the oldest step's answer.
struct Collect {};

// Steps are answered in order. Only one rank of a replica gives the results.
struct StepDone {
  std::vector<EntryResult> results;
};

// Reads the rank's share of a parcel, or writes it if `bytes` has it. Each is answered with Cells, in order.
struct CellRequest {
  CellSelection cells;
  std::optional<std::string> bytes;
};

struct Cells {
  std::string bytes;
};

// See CacheMemory::discard(). The worker does it before it reads on.
struct Discard {
  bool staged = false;
  int pool = 0;
  Range pages;
};

// The worker echoes it.
struct Ping {};

// The sender is leaving, and the group with it. The reason is empty when the head stops as it was asked to.
struct Farewell {
  std::string reason;
};

using ToHead = std::variant<Join, Farewell, Loaded, Addresses, Started, StepDone, CourierReport, Cells, Ping>;
using ToWorker = std::variant<Welcome, Farewell, Start, Addresses, Step, CourierOrder, CellRequest, Discard, Ping,
                              Masks, Collect, AdapterLoad>;

std::string encode_for_head(ToHead message);
std::string encode_for_worker(ToWorker message);
// These throw kInvalid.
ToHead decode_at_head(std::string_view bytes);
ToWorker decode_at_worker(std::string_view bytes);

}  // namespace estafet::control
