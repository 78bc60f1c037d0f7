#include "base/shared_store.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>
#include <vector>

#include "base/error.h"

namespace estafet {
namespace {

constexpr int64_t kValueBytes = 3 * kSharedPageBytes + 100;

class SharedStoreTest : public testing::Test {
 protected:
  std::unique_ptr<SharedStore> client(int group = 0, Duration patience = SharedStore::kUsualPatience) const {
    return std::make_unique<SharedStore>(parent_->descriptor(), group, patience);
  }

  // Each byte of the value is its letter.
  const std::byte* obtain(SharedStore& store, char letter) {
    return store.obtain(sha256({&letter, 1}), kValueBytes, [&](const SharedStore::Room& room) {
      ++writes_;
      populate_shared_pages(room.pages);
      EXPECT_TRUE(is_all(room.value, 0));
      std::memset(room.value, letter, kValueBytes);
    });
  }

  static bool is_all(const std::byte* value, char letter) {
    return value[0] == static_cast<std::byte>(letter) && std::memcmp(value, value + 1, kValueBytes - 1) == 0;
  }

  // A process that gets `signal` when it has written half of the value 'a', wrongly.
  pid_t interrupted_writer(int signal) const {
    const pid_t writer = fork();
    if (writer == 0) {
      client()->obtain(sha256("a"), kValueBytes, [&](const SharedStore::Room& room) {
        std::memset(room.value, 'x', kValueBytes / 2);
        raise(signal);
      });
      _exit(0);
    }
    waitpid(writer, nullptr, WUNTRACED);
    return writer;
  }

  std::shared_ptr<SharedStore> parent_ = SharedStore::create();
  std::atomic<int> writes_ = 0;
};

TEST_F(SharedStoreTest, ClientsThatStartTogetherWriteEachValueOnce) {
  const std::array clients{client(), client(), client()};
  std::vector<std::jthread> threads;
  threads.reserve(clients.size());
  for (const auto& store : clients) {
    threads.emplace_back([&] {
      for (const char letter : {'a', 'b', 'c', 'd'}) EXPECT_TRUE(is_all(obtain(*store, letter), letter));
    });
  }
  threads.clear();
  EXPECT_EQ(writes_, 4);
  EXPECT_LE(parent_->resident_bytes(), 4 * kValueBytes + 2 * kSharedPageBytes);
}

TEST_F(SharedStoreTest, AValueOutlivesItsWriterAndIsReadOnly) {
  obtain(*client(), 'a');
  const auto later = client();
  const std::byte* value = obtain(*later, 'a');
  EXPECT_EQ(writes_, 1);
  // The kernel refuses to write there.
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const FileDescriptor source(ends[0]);
  const FileDescriptor sink(ends[1]);
  ASSERT_EQ(write(sink.get(), "x", 1), 1);
  EXPECT_EQ(read(source.get(), const_cast<std::byte*>(value), 1), -1);
  EXPECT_TRUE(is_all(value, 'a'));
}

TEST_F(SharedStoreTest, WhatAKilledWriterLeftIsNotTrusted) {
  const auto survivor = client(0, std::chrono::hours(1));
  obtain(*survivor, 'b');
  interrupted_writer(SIGKILL);
  EXPECT_TRUE(is_all(obtain(*survivor, 'a'), 'a'));
  EXPECT_EQ(writes_, 2);
}

TEST_F(SharedStoreTest, AClientInADeadWritersSeatDoesNotWaitForItself) {
  interrupted_writer(SIGKILL);
  const auto successor = client(0, std::chrono::hours(1));
  EXPECT_TRUE(is_all(obtain(*successor, 'a'), 'a'));
  EXPECT_LE(parent_->resident_bytes(), kValueBytes + 2 * kSharedPageBytes);
}

TEST_F(SharedStoreTest, NobodyWaitsForEverForAStoppedWriter) {
  const pid_t writer = interrupted_writer(SIGSTOP);
  const auto impatient = client(0, std::chrono::milliseconds(20));
  EXPECT_TRUE(is_all(obtain(*impatient, 'a'), 'a'));
  const auto patient = client(0, std::chrono::hours(1));
  EXPECT_TRUE(is_all(obtain(*patient, 'a'), 'a'));
  EXPECT_EQ(writes_, 1);
  kill(writer, SIGKILL);
  waitpid(writer, nullptr, 0);
}

TEST_F(SharedStoreTest, AFailedWriteLeavesNoValue) {
  const auto failing = client();
  const auto refuse = [](const SharedStore::Room& /*room*/) { fail(ErrorKind::kInvalid, "unreadable"); };
  EXPECT_THROW(failing->obtain(sha256("a"), kValueBytes, refuse), Error);
  const auto next = client(0, std::chrono::hours(1));
  EXPECT_TRUE(is_all(obtain(*next, 'a'), 'a'));
  EXPECT_THAT([&] { next->obtain(sha256("b"), int64_t{1} << 46U, refuse); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("MiB of memory is available")));
}

TEST_F(SharedStoreTest, OnlyValuesThatNobodyHoldsAreDropped) {
  auto old = client();
  for (const char letter : {'a', 'b', 'c', 'd', 'e'}) obtain(*old, letter);
  const auto keeper = client();
  const std::byte* kept = obtain(*keeper, 'c');
  old.reset();
  parent_->drop_unused();
  EXPECT_LE(parent_->resident_bytes(), kValueBytes + 3 * kSharedPageBytes);
  EXPECT_TRUE(is_all(kept, 'c'));
  EXPECT_TRUE(is_all(obtain(*keeper, 'd'), 'd'));
  EXPECT_EQ(writes_, 6);
}

TEST_F(SharedStoreTest, OutdatedValuesDoNotPileUp) {
  for (const char letter : {'a', 'b', 'c', 'd', 'e'}) obtain(*client(), letter);
  EXPECT_LE(parent_->resident_bytes(), kValueBytes + 3 * kSharedPageBytes);
}

TEST_F(SharedStoreTest, EachGroupCountsAValueOnce) {
  const std::array clients{client(1), client(1), client(2)};
  for (const auto& store : clients) obtain(*store, 'a');
  obtain(*clients[1], 'b');
  obtain(*clients[1], 'b');
  for (const auto& store : clients) EXPECT_EQ(store->totals().first_in_group, kValueBytes);
  EXPECT_EQ(clients[1]->totals().obtained, 3 * kValueBytes);
  EXPECT_EQ(clients[2]->totals().written, 0);
}

TEST_F(SharedStoreTest, ItIsItsOwnersAloneAndNoOtherFileIsTakenForIt) {
  struct stat status{};
  ASSERT_EQ(fstat(parent_->descriptor(), &status), 0);
  EXPECT_EQ(status.st_mode & (S_IRWXG | S_IRWXO), 0U);
  const FileDescriptor other(memfd_create("other", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(other.get(), status.st_size), 0);
  EXPECT_THROW(SharedStore(other.get(), 0), Error);
  EXPECT_THROW(SharedStore(-1, 0), Error);
}

}  // namespace
}  // namespace estafet
