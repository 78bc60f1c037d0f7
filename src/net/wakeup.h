#pragma once

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/files.h"

namespace estafet::net {

// A descriptor that any thread can make readable.
class Wakeup {
 public:
  Wakeup() : event_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!event_) fail(ErrorKind::kUnavailable, "cannot create an event descriptor: {}", system_error_text());
  }

  int descriptor() const { return event_.get(); }
  void raise() const { eventfd_write(event_.get(), 1); }

  void clear() const {
    eventfd_t count = 0;
    eventfd_read(event_.get(), &count);
  }

 private:
  FileDescriptor event_;
};

}  // namespace estafet::net
