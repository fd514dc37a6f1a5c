#include "attnkit/attnkit.h"
#include "bench/cases.h"
#include "bench/shape_table.h"
#include "bench/tensor.h"

namespace attnkit::bench {
namespace {

// [m, k] times [k, n]
struct Product {
  explicit Product(const ShapeRow& row)
      : name(row.text("name")), m(row.number("rows")), n(row.number("out")), k(row.number("in")) {}

  Index flops() const { return 2 * m * n * k; }
  Index bytes(DType type, DType weight_type) const {
    return m * (k + n) * size_of(type) + n * k * size_of(weight_type);
  }

  std::string name;
  Index m;
  Index n;
  Index k;
};

Case linear_case(const Product& product, DType type, DType weight_type) {
  const auto prepare = [=](const Context& context) -> Call {
    const Linear linear(context, {Tensor(weight_type, {product.n, product.k}).view,
                                  Tensor(weight_type, {product.n}).view});
    return [linear, x = Tensor(type, {product.m, product.k}),
            out = Tensor(type, {product.m, product.n})] { linear(x.view, out.view); };
  };
  const std::string variant = type == weight_type ? "" : std::string(name_of(weight_type)) + "w";
  return {case_name("linear/" + product.name, type, variant), product.flops(),
          product.bytes(type, weight_type), prepare};
}

// `form` is as in BLAS: 't' for an operand that is stored transposed, and 'n' for one that is not.
Tensor make_matrix(DType type, Index rows, Index columns, char form) {
  if (form == 'n') return {type, {rows, columns}};
  Tensor matrix(type, {columns, rows});
  matrix.view = matrix.view.transposed();
  return matrix;
}

Case gemm_case(const Product& product, DType type, std::string_view forms) {
  const auto prepare = [=](const Context& context) -> Call {
    return
        [context, a = make_matrix(type, product.m, product.k, forms[0]),
         b = make_matrix(type, product.k, product.n, forms[1]),
         out = Tensor(type, {product.m, product.n})] { gemm(context, a.view, b.view, out.view); };
  };
  return {case_name("gemm/" + product.name, type, forms), product.flops(),
          product.bytes(type, type), prepare};
}

Case softmax_case(const ShapeRow& row, DType type, std::string_view variant = "") {
  const Dims shape{row.number("rows"), row.number("cols")};
  const SoftmaxOptions options{.axis = variant == "axis0" ? 0 : -1, .log = variant == "log"};
  const auto prepare = [=](const Context& context) -> Call {
    const Tensor x(type, shape);
    if (variant == "subnormal") x.set_column(0, [](Index) { return -kSubnormalLogit; });
    return [=, out = Tensor(type, shape)] { softmax(context, x.view, out.view, options); };
  };
  return {case_name("softmax/" + row.text("name"), type, variant), 0,
          2 * element_count(shape) * size_of(type), prepare};
}

}  // namespace

void add_matrix_cases(std::vector<Case>& cases) {
  for (const ShapeRow& row : read_shape_table("linear")) {
    const Product product(row);
    for (const DType type : kFloatTypes) {
      cases.push_back(linear_case(product, type, type));
      if (type != DType::f32) cases.push_back(linear_case(product, DType::f32, type));
      for (const char* forms : {"nn", "nt", "tn", "tt"}) {
        cases.push_back(gemm_case(product, type, forms));
      }
    }
  }
  for (const ShapeRow& row : read_shape_table("softmax")) {
    for (const DType type : kFloatTypes) cases.push_back(softmax_case(row, type));
    for (const char* variant : {"log", "axis0", "subnormal"}) {
      cases.push_back(softmax_case(row, DType::f32, variant));
    }
  }
}

}  // namespace attnkit::bench
