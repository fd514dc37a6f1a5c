#include <iostream>
#include <optional>

#include "attnkit/context.h"
#include "backends.h"
#include "commands.h"
#include "formats/npy.h"
#include "formats/text.h"
#include "job.h"
#include "output_file.h"
#include "progress.h"

namespace attnkit::cli {
namespace {

void write_npy(OutputFile& file, Tensor tensor) {
  if (const View half = tensor.view; half.dtype == DType::bf16) {  // which .npy lacks
    tensor = tabulate(DType::f32, half.shape, [&](std::int64_t i) { return element(half, i); });
  }
  const View& view = tensor.view;
  file.write(npy_header(view.dtype, view.shape));
  file.write({static_cast<const char*>(view.data),
              static_cast<std::size_t>(element_count(view.shape) * size_of(view.dtype))});
  file.flush();
}

// Returns what it did.
std::string compute_and_write(const Arguments& arguments) {
  const Context context = make_context(arguments.backend, arguments.target, arguments.threads);
  Progress progress;
  InputFiles inputs;
  const Job job = make_job(arguments.operation, arguments.types, inputs);

  // Opened first, so that a bad path shows before a long computation and not after it.
  for (const std::string& path : {arguments.output, arguments.lse_output}) {
    if (inputs.contains(path)) refuse(quote(path), " is an input; write to another file");
  }
  OutputFile output(arguments.output);
  std::optional<OutputFile> lse;
  if (!arguments.lse_output.empty()) lse.emplace(arguments.lse_output);
  if (lse && lse->destination() == output.destination()) {
    refuse("--output and --lse both name ", quote(arguments.output));
  }

  progress.step("computing");
  const Call call = job.prepare(context);
  const Outputs results =
      job.allocate(arguments.types.output.value_or(job.input_types[0]), lse.has_value());
  call(results, arguments.precision);

  progress.step("writing");
  write_npy(output, results.out.frozen());
  if (lse && results.lse) write_npy(*lse, results.lse->frozen());
  output.commit();
  if (lse) lse->commit();
  return text(job.operation, " of ", job.description, ": wrote ", job.out_shape, " to ",
              quote(arguments.output));
}

}  // namespace

void run(const Arguments& arguments) { std::cerr << compute_and_write(arguments) << '\n'; }

}  // namespace attnkit::cli
