gradloom_layer(base)
target_include_directories(gradloom_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gradloom_base PUBLIC fmt::fmt)

gradloom_layer(ir USES base)
gradloom_layer(ops USES ir)
gradloom_layer(reference USES ops)
gradloom_layer(autodiff USES ops)
gradloom_layer(onnx USES reference LINKS ONNX::onnx protobuf::libprotobuf)
gradloom_layer(data USES base LINKS libzip::zip ZLIB::ZLIB)

gradloom_layer(backends/cpu/kernels USES base LINKS DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
# Contraction would let the same source round differently from one loop to the next. Kernels ask for fused
# multiply-adds by name.
target_compile_options(gradloom_backends_cpu_kernels PRIVATE -O3 -ffp-contract=off -fno-math-errno)
