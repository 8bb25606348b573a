// The actors and registers of a pipeline. Each stage has these, and the first four share its thread:
//
//   forward ──pending──▶ backward ──▶ deferred ──weight gradients──▶ update
//     ▲ └───────────── saved activations ──▲                           │
//     └──────────────────────────── weights ───────────────────────────┘
//
// A link carries outputs to a later stage's forward, or their gradients to an earlier one's backward. It has a register
// and an actor at each end. Forward goes first whenever it can, so the registers' counts alone make the schedule.
#pragma once

#include <array>
#include <deque>

#include "runtime/actor.h"

namespace gradloom {

class Pipeline {
 public:
  enum Work : std::uint8_t { kForward, kBackward, kDeferred, kUpdate, kTransfer };

  struct Stage {
    // The micro-batches that may have run forward and not backward, and those whose activations may be held. Any count
    // from 1 up is free of deadlock.
    int64_t pending = 1;
    int64_t saved = 1;
    bool defers = false;  // the weights' gradients, to when it would otherwise be idle
    std::array<double, kTransfer> times = {};
  };
  struct Link {
    int from;
    int to;
    double time = 0;

    // Enough for each stage that it passes to hold one micro-batch, while another is being moved.
    int64_t depth() const { return std::abs(to - from) + 1; }
  };
  struct Span {
    int stage;  // for a transfer, the sender
    Work work;
    int64_t part;
    double start;
    double end;
  };
  // What one stage does when its actors fire. A transfer's second argument is the link.
  struct Actions {
    std::function<void(Work, int64_t part)> compute;
    std::function<void(int64_t part, size_t link)> send;
    std::function<void(int64_t part, size_t link)> receive;
    std::function<void()> interrupt;  // see run_actors
  };

  // Simulates one step, which fixes the order of each stage's work. All the ranks of a stage therefore have one order.
  Pipeline(const std::vector<Stage>& stages, std::vector<Link> links, int64_t parts);

  const std::vector<Span>& timeline() const { return timeline_; }
  // One stage's part of a step. It cannot be used again after a failure.
  void run(int stage, const Actions& actions);

 private:
  void join(int writer, int reader, int64_t depth, Register::Rates rates = {1, 1, 0});

  std::vector<Link> links_;
  std::deque<Register> registers_;
  std::vector<Actor> actors_;  // four for each stage, then one for each link
  std::vector<Span> timeline_;
};

}  // namespace gradloom
