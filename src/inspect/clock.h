#pragma once

#include "program/executable.h"

namespace gradloom {

// How long work takes on one rank, at speeds that are measured on this machine.
class Clock {
 public:
  // It keeps as many cores busy as those ranks would, since they share caches and memory. That takes three seconds.
  Clock(int ranks, int threads, std::optional<double> link_speed);

  double to_send(double bytes) const { return bytes / link_; }
  // Exchanges are taken to overlap with nothing.
  double operator()(const Cost& cost) const;

 private:
  double flops_;
  double bytes_;
  double link_;
};

}  // namespace gradloom
