// The order of the module's calls to CUDA and NCCL, and the context that each is made in.
#include <gmock/gmock.h>

#include "comm/threads.h"
#include "communicator.h"
#include "cuda_calls/mock/libraries.h"
#include "gpu.h"

namespace gradloom::test {
namespace {

using cuda::Gpu;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using Lane = Device::Lane;

int64_t count_calls(std::string_view name) { return std::ranges::count(logged_calls(), name, &LoggedCall::name); }

TEST(Calls, BorrowTheirGpuAndLeaveTheCallersDevice) {
  constexpr std::intptr_t kCallers = 2;
  context_stack() = {kCallers};
  logged_calls().clear();
  const auto expect_restored = [&] { EXPECT_THAT(context_stack(), ElementsAre(kCallers)); };
  {
    const auto gpu = std::make_shared<Gpu>(3);
    expect_restored();
    const auto memory = gpu->allocate(4, Device::Memory::kPrivate), pinned = gpu->allocate(4, Device::Memory::kPinned);
    const auto event = cuda::make_event(gpu);
    const auto replay = gpu->capture([&] { event->record(Lane::kCompute); });
    replay();
    gpu->copy(Lane::kInput, pinned.get(), memory.get(), 4);
    event->hold(Lane::kInput);
    event->wait();
    EXPECT_THROW(gpu->capture([] { fail("midway"); }), Error);
    expect_restored();
  }
  expect_restored();
  EXPECT_EQ(count_calls("cudaFree"), 1);
  EXPECT_THAT(logged_calls(), Each(Field(&LoggedCall::context, 4)));
}

TEST(Calls, MakeEveryChannelBeforeAnyIsUsed) {
  run_as_threads(3, 60, [](Communicator& hosts) {
    logged_calls().clear();
    const int me = hosts.member();
    const auto group = cuda::connect_gpus(std::make_shared<Gpu>(me), hosts, {Lane::kCompute, true, 60});
    // One for the group, and one each way with each of the others.
    EXPECT_EQ(count_calls("ncclCommInitRankConfig"), 5);
    EXPECT_EQ(count_calls("ncclSend") + count_calls("ncclRecv"), 4);
    logged_calls().erase(logged_calls().begin(),
                         std::ranges::find(logged_calls(), "ncclGroupStart", &LoggedCall::name));
    float number = 0;
    if (me == 0) group->send(2, &number, sizeof(number));
    if (me == 2) group->receive(0, &number, sizeof(number));
    EXPECT_EQ(count_calls("ncclCommInitRankConfig"), 0);

    logged_calls().clear();
    group->all_reduce(std::array{Segmented{&number, DType::kF32, 1}});
    EXPECT_EQ(logged_calls().size(), 3) << "a sum is queued within a group, and not waited for";
    EXPECT_THAT(logged_calls(), Each(Field(&LoggedCall::context, me + 1)));
  });
}

}  // namespace
}  // namespace gradloom::test
