// Adding the collectives to one rank's graph. Every rank of a stage must make the same calls, in the same order.
#pragma once

#include "ir/builder.h"
#include "shard/layout.h"

namespace gradloom {

// What a rank has of a value.
struct Shard {
  Value value;
  Sharding sharding;
};

class Exchange {
 public:
  // With no token, it can do only what needs no other rank.
  Exchange(const Position& position, Value token) : position_(position), token_(token) {}

  const Position& position() const { return position_; }
  Value token() const { return token_; }

  // `whole` is the shape of all of the value.
  Value reshard(Shard shard, const Shape& whole, const Sharding& wanted);
  Value all_reduce(Value x, MeshAxis axis);
  // Each rank's x, along a new axis 0.
  Value stack(Value x, MeshAxis axis);

  // A partial sum on its way to being whole, or split.
  struct Sum {
    Shape shape;
    Layout wanted;
    Value value;
  };
  // Other work can be added between these two.
  void start(std::vector<Sum>& sums, MeshAxis axis, bool overlaps);
  void finish(std::vector<Sum>& sums, MeshAxis axis, bool overlaps);

  void send(Value x, int stage, int64_t offset);
  Value receive(const Type& type, int stage, int64_t offset);

 private:
  Values add(const Op& op, const Values& operands, Attributes attributes);
  Value sum(Value x, MeshAxis axis, const Layout& wanted);
  Value gathered(Value x, MeshAxis axis, const Layout& split, const Shape& whole);
  Value own_share(Value x, MeshAxis axis, const Layout& split) const;
  Shape own_shape(const Shape& shape, MeshAxis axis, const Layout& split) const;

  Position position_;
  Value token_;
};

}  // namespace gradloom
