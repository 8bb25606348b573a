#include "base/lists.h"
#include "engines.h"

namespace gradloom::cuda {
namespace {

// An engine may have this much, and room for padded copies of its arrays. Some would take gigabytes.
constexpr int64_t kSpareScratchBytes = 64 << 20;

// What cuDNN calls the parts of a pass.
struct PassNames {
  struct Array {
    Descriptor::Name name;
    Shape Convolution::* shape;
  };

  cudnnBackendDescriptorType_t operation;
  Descriptor::Name window, alpha, beta;
  std::array<Array, 3> arrays;  // in the order of the call's pointers
};

// In the order of Convolution::Pass.
constexpr std::array<PassNames, 3> kPasses = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     {{{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, &Convolution::x},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, &Convolution::w},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &Convolution::y}}}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     {{{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, &Convolution::y},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, &Convolution::w},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, &Convolution::x}}}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     {{{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, &Convolution::x},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, &Convolution::y},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, &Convolution::w}}}},
}};

// cuDNN wants two spatial axes at least.
Convolution with_height(Convolution c) {
  for (Shape* shape : {&c.x, &c.w, &c.y}) shape->insert(shape->begin() + 1, 1);
  for (Ints* list : {&c.window.size, &c.window.strides, &c.window.dilations}) list->insert(list->begin(), 1);
  for (Ints* list : {&c.window.pads_begin, &c.window.pads_end}) list->insert(list->begin(), 0);
  return c;
}

// cuDNN lists the channels second, wherever they lie.
Layout channels_last(const Shape& shape) {
  const int64_t last = std::ssize(shape) - 1;
  return Layout::dense(shape).permuted(chain(Ints{0, last}, iota(1, last)));
}

// The groups go without saying: they follow from the channels of the input and of the weights.
Descriptor describe_window(const Window& window, DType sums) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, cudnn_type(sums))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, window.rank())
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_begin)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_end)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)
      .finalize();
}

}  // namespace

std::optional<AlignedCall> prepare_convolution(Engines& engines, const Convolution& convolution, int choice) {
  const Convolution c = convolution.window.rank() == 1 ? with_height(convolution) : convolution;
  const auto [least, most] = std::minmax({element_count(c.x), element_count(c.w), element_count(c.y)});
  // Many engines index with 32 bits.
  if (!is_float(c.dtype) || c.window.rank() < 2 || c.window.rank() > 3 || least == 0 || most > INT32_MAX) {
    return std::nullopt;
  }

  const PassNames& names = kPasses[static_cast<size_t>(c.pass)];
  Descriptor operation(names.operation);
  if (c.dtype == DType::kF64) {
    operation.set(names.window, describe_window(c.window, DType::kF64));
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.window, describe_window(c.window, DType::kF32));
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  }
  OperationGraph graph;
  std::vector<AlignedCall::Array> arrays;
  Engines::Demands demands = {c.dtype != DType::kF32 || c.allows_tf32, kSpareScratchBytes, choice};
  for (const auto& [name, shape] : names.arrays) {
    operation.set(name, graph.in_memory(channels_last(c.*shape), c.dtype).descriptor);
    arrays.push_back({element_count(c.*shape) * size_of(c.dtype)});
    demands.most_scratch_bytes += 2 * arrays.back().bytes;
  }
  arrays.back().is_result = true;
  graph.add(operation);

  const std::optional<LibraryCall> engine = engines.choose(graph, demands);
  if (!engine) return std::nullopt;
  return AlignedCall{engine->call, arrays, engine->scratch_bytes};
}

}  // namespace gradloom::cuda
