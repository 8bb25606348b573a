// Going back through a loop whose length is known only as it runs, in a fixed amount of memory.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace gradloom {

// Given one iteration's inputs and the totals so far, gives the next totals.
using IterationVisitor = std::function<Values(const Values& inputs, const Values& totals)>;

// Visits the first `trips` iterations of a while node's region, from the last to the first. Returns the final totals.
Values visit_in_reverse(const Graph& body, const Values& arguments, Value trips, const Values& totals,
                        const IterationVisitor& visit);

}  // namespace gradloom
