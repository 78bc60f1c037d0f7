#pragma once

#include <memory>
#include <vector>

#include "sampling/sampler.h"

namespace estafet {

// A point in a device's work. Any thread may call it.
class Event {
 public:
  virtual ~Event() = default;

  virtual bool done() = 0;
  virtual void wait() = 0;
};

class StepCompletion {
 public:
  virtual ~StepCompletion() = default;

  // One sample for each row that the step sampled or scored. It is called once, in the order of the steps, by the
  // thread that gives the device its work, and perhaps in the middle of the next step.
  virtual std::vector<Sample> wait() = 0;
};

// The order of a device's work. Two steps may be in flight. On a device fault any call may throw an Error, which fails
// the instance.
class StepQueue {
 public:
  virtual ~StepQueue() = default;

  // Starts what the device has been given.
  virtual void flush() = 0;
  // Once the event is done, CacheMemory shows what the operations so far wrote. It cuts a device's graph in two.
  virtual std::shared_ptr<Event> record() = 0;
  // Ends the step, and starts the rest of it.
  virtual std::unique_ptr<StepCompletion> finish_step() = 0;
};

}  // namespace estafet
