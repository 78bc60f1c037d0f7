#pragma once

#include "base/files.h"

namespace estafet::net {

// A descriptor that any thread can make readable.
class Wakeup {
 public:
  Wakeup();

  int descriptor() const { return event_.get(); }
  void raise() const;
  void clear() const;

 private:
  FileDescriptor event_;
};

}  // namespace estafet::net
