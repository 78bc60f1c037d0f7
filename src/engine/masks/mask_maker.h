#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "sampling/constraint.h"

namespace estafet {

// The longest that masks hold up a step.
inline constexpr Duration kMaskGrace = std::chrono::microseconds(500);

// What a choice's next mask follows from. It does not change while that is on order.
struct MaskSource {
  std::shared_ptr<Constraint> constraint;
  std::vector<TokenId> output;
  std::vector<TokenId> guesses;  // the drafter's
  int longest_draft = 0;
  Duration awaited_for{};  // by the next step, which otherwise goes without the draft
};

// A choice's next mask, and a draft that its constraint allows.
struct MadeMasks {
  std::vector<TokenMask> masks;  // before each token of the draft, and after the last
  std::vector<TokenId> draft;
  int foreseen = 0;  // so many leading tokens of the draft are what the constraint itself expects
};

// The draft follows the guesses while they are allowed, and then what the constraint expects, while `has_time`.
MadeMasks make_masks(const MaskSource& source, const std::function<bool()>& has_time);

// What the maker has seen of a request's masks, over all its choices.
struct MaskPace {
  std::atomic<bool> slow = false;  // the latest took so long that no step should count on the next
  Time latest_start;               // only the maker uses it
};

struct MaskOrder {
  SequenceId sequence = 0;
  std::weak_ptr<const MaskSource> source;  // gone once the choice has ended
  std::shared_ptr<MaskPace> pace;
};

// Takes the engine's lock.
using DeliverMask = std::function<void(SequenceId, MadeMasks)>;

// Makes masks beside the steps.
class MaskMaker {
 public:
  virtual ~MaskMaker() = default;

  // Called with the engine locked, so it delivers nothing itself.
  virtual void order(MaskOrder order) = 0;
  // Until the masks on order are delivered, apart from slow ones and those that an earlier call gave up on.
  virtual void wait(Time deadline) = 0;
  // Nothing is delivered once it returns.
  virtual void close() = 0;
};

// Its threads start with the first order. Slow masks have threads of their own, which give way to the steps.
std::unique_ptr<MaskMaker> start_mask_threads(DeliverMask deliver);

}  // namespace estafet
