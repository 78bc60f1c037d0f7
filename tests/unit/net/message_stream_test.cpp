#include "net/link/message_stream.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "base/error.h"
#include "net/transport.h"

namespace estafet::net {
namespace {

class MessageFrames : public testing::Test {
 protected:
  // Two messages of three frames each.
  std::vector<Frame> make_frames() {
    MessageStream sender(pool_, 1, 10);
    for (int message = 0; message < 2; ++message) {
      sender.send("header", 20, [](std::byte* payload) {
        for (uint8_t index = 0; index < 20; ++index) payload[index] = std::byte{index};
      });
    }
    std::vector<Frame> frames;
    while (const auto frame = sender.next_frame()) frames.push_back(*frame);
    return frames;
  }

  // How many messages arrive, or -1 if the stream is found to be damaged.
  int deliveries(const std::function<void(std::vector<Frame>&)>& damage, uint64_t key = 1) {
    std::vector<Frame> frames = make_frames();
    damage(frames);
    MessageStream receiver(pool_, key, 10);
    try {
      return static_cast<int>(std::ranges::count_if(frames, [&](auto& frame) { return !!receiver.receive(frame); }));
    } catch (const Error&) {
      return -1;
    }
  }

  BufferPool pool_{64};
};

TEST_F(MessageFrames, DamageOfAnyKindIsCaught) {
  EXPECT_EQ(deliveries([](auto&) {}), 2);
  EXPECT_EQ(deliveries([](auto&) {}, 2), -1) << "another link's";
  for (int byte = 0; byte < 26; ++byte) {
    EXPECT_EQ(deliveries([&](auto& frames) { frames[0].owner.get()[byte] ^= std::byte{1}; }), -1) << byte;
  }
  EXPECT_EQ(deliveries([](auto& frames) { std::swap(frames[0], frames[1]); }), -1);
  EXPECT_EQ(deliveries([](auto& frames) { frames.erase(frames.begin(), frames.begin() + 3); }), -1);
  EXPECT_EQ(deliveries([](auto& frames) { frames.erase(frames.begin() + 2); }), -1);
  EXPECT_EQ(deliveries([](auto& frames) { frames[0].head.payload_bytes = UINT32_MAX; }), -1);
  EXPECT_EQ(deliveries([](auto& frames) { frames[0].head.payload_bytes = 1; }), -1);
  EXPECT_EQ(deliveries([](auto& frames) { frames[0].head.acknowledged = 1; }), -1);
  EXPECT_EQ(deliveries([](auto& frames) { std::swap(frames[2].head.payload_bytes, frames[2].head.header_bytes); }), -1);
}

TEST_F(MessageFrames, TheWindowHoldsFramesBackUntilTheyAreAcknowledged) {
  MessageStream sender(pool_, 1, 10);
  MessageStream receiver(pool_, 1, 10);
  for (uint32_t message = 0; message <= kWindowFrames; ++message) sender.send("x", 0, {});
  for (uint32_t frame = 0; frame < kWindowFrames; ++frame) EXPECT_TRUE(receiver.receive(sender.next_frame().value()));
  EXPECT_FALSE(sender.next_frame() || sender.has_room());
  sender.receive(receiver.next_frame().value());
  EXPECT_TRUE(sender.next_frame());
  EXPECT_TRUE(sender.has_room());
}

TEST_F(MessageFrames, TheBacklogIsBounded) {
  MessageStream sender(pool_, 1, 10);
  size_t queued = 0;
  for (; sender.objection(0, 0) == nullptr && queued < 100; ++queued) {
    sender.send("", Transport::kMaxPayloadBytes, [](std::byte*) {});
  }
  EXPECT_EQ(queued, MessageStream::kMaxBacklogBytes / Transport::kMaxPayloadBytes);
}

}  // namespace
}  // namespace estafet::net
