// The only file that knows Python. It checks buffers, keeps them alive, and releases the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <memory>

#ifdef _WIN32
#include <process.h>
#define getpid _getpid
#else
#include <unistd.h>
#endif

#include "kernels.h"
#include "pool.h"

namespace py = pybind11;

namespace fastframe {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

// Borrowed rather than converted, since a converted output would be filled in a temporary.
py::array as_array(py::handle object) {
  require(py::isinstance<py::array>(object), "expected a NumPy array");
  return py::reinterpret_borrow<py::array>(object);
}

enum Access { kRead, kWrite };

Matrix as_matrix(py::handle object, Access access) {
  const py::array array = as_array(object);
  require(array.ndim() >= 1 && array.dtype().kind() != 'O', "expected rows of numbers");
  require(access == kRead || array.writeable(), "the output is read-only");
  Index width = array.itemsize();
  for (py::ssize_t axis = array.ndim() - 1; axis > 0; --axis) {
    require(array.shape(axis) == 1 || array.size() == 0 || array.strides(axis) == width,
            "each row must be contiguous");
    width *= array.shape(axis);
  }
  const Index stride = array.shape(0) > 1 && width > 0 ? array.strides(0) : width;
  return {static_cast<Byte*>(const_cast<void*>(array.data())), array.shape(0), width, stride};
}

Matrix as_dense(py::handle object, Access access) {
  const Matrix matrix = as_matrix(object, access);
  require(matrix.stride == matrix.width, "expected a contiguous array");
  return matrix;
}

std::vector<Matrix> as_matrices(const py::tuple& objects, Access access) {
  std::vector<Matrix> matrices;
  for (const py::handle object : objects) matrices.push_back(as_matrix(object, access));
  return matrices;
}

Integers as_integers(py::handle object, Access access = kRead) {
  const py::array array = as_array(object);
  require(array.dtype().kind() == 'i' && array.itemsize() == 8, "expected int64");
  return {reinterpret_cast<const Index*>(as_dense(array, access).data), array.size()};
}

// The GIL is taken back by a plain call. In a destructor, the unwinding with which Python ends a daemon
// thread at exit would abort the process.
template <class Work>
int without_gil(const Work& work) {
  PyThreadState* state = PyEval_SaveThread();
  const Status status = work();
  PyEval_RestoreThread(state);
  return status;
}

struct BoundJob {
  Job job;
  py::list buffers;

  void add_unpack(py::handle records, py::handle rows, py::handle moves, py::handle table,
                  const py::sequence& outs) {
    const py::tuple held_outs(outs);
    const Integers words = as_integers(moves);
    constexpr Index kMoveWords = sizeof(Move) / sizeof(Index);
    require(words.size % kMoveWords == 0, "a move has six words");
    job.unpacks.push_back({as_matrix(records, kRead), as_integers(rows),
                           reinterpret_cast<const Move*>(words.data), words.size / kMoveWords,
                           as_integers(table), as_matrices(held_outs, kWrite)});
    buffers.append(py::make_tuple(records, rows, moves, table, held_outs));
  }

  void add_copy_spans(py::handle values, py::handle starts, py::handle counts, py::handle targets, Index op,
                      std::uint64_t fill, py::handle out) {
    const Integers from = as_integers(starts), sizes = as_integers(counts), to = as_integers(targets);
    require(from.size == sizes.size && from.size == to.size, "starts, counts and targets differ in length");
    job.copies.push_back({as_dense(values, kRead), from.data, sizes.data, to.data, from.size, op, fill,
                          as_dense(out, kWrite)});
    buffers.append(py::make_tuple(values, starts, counts, targets, out));
  }

  int run() {
    return without_gil([this] { return job.run(); });
  }
};

class BoundPool {
 public:
  explicit BoundPool(int threads) {
    for (int i = 0; i < threads; ++i) pool_->add_thread();
  }

  ~BoundPool() { close(); }

  void submit(const py::object& job) {
    Job* native = &job.cast<BoundJob&>().job;
    require(is_open() && !pending_.contains(job), "the pool is closed, or already has this job");
    pending_.add(job);
    pool_->submit(native);
  }

  bool is_done(const py::object& job) { return pool_->is_done(pending(job)); }

  int wait(const py::object& job) {
    const Job* native = pending(job);
    // Releasing the GIL can cost a whole switch interval, so keep it when the job is ready.
    const int status =
        pool_->is_done(native) ? native->status : without_gil([&] { return pool_->wait(native); });
    PySet_Discard(pending_.ptr(), job.ptr());
    return status;
  }

  void close() {
    // A forked child has the pool's memory but not its threads: joining them would never return.
    if (!is_open()) static_cast<void>(pool_.release());
    pool_.reset();
    pending_.clear();
  }

 private:
  bool is_open() const { return pool_ && owner_ == getpid(); }

  const Job* pending(const py::object& job) const {
    require(is_open() && pending_.contains(job), "the pool is closed, or belongs to the parent process");
    return &job.cast<BoundJob&>().job;
  }

  // Declared first, so that the buffers outlive the threads that write to them.
  py::set pending_;
  std::unique_ptr<Pool> pool_ = std::make_unique<Pool>();
  const int owner_ = getpid();
};

void bound_interleave(const py::sequence& columns, py::handle out) {
  const py::tuple held(columns);
  const std::vector<Matrix> sources = as_matrices(held, kRead);
  const Matrix target = as_matrix(out, kWrite);
  Index width = 0;
  for (const Matrix& source : sources) {
    require(source.count == target.count, "the columns differ in length");
    width += source.width;
  }
  require(width <= target.width, "the columns are wider than the output");
  without_gil([&] { return interleave(sources, target), kOk; });
}

Strings as_strings(py::handle data, py::handle offsets, Access access) {
  const Matrix bytes = as_dense(data, access);
  const Integers bounds = as_integers(offsets, access);
  require(bounds.size > 0, "offsets start with one entry");
  return {bytes.data, bytes.count * bytes.width, const_cast<Index*>(bounds.data), bounds.size - 1};
}

int bound_hash_strings(py::handle data, py::handle offsets, py::handle out) {
  const Strings strings = as_strings(data, offsets, kRead);
  const Integers hashes = as_integers(out, kWrite);
  require(hashes.size == strings.count, "expected one hash for each string");
  return without_gil([&] { return hash_strings(strings, const_cast<Index*>(hashes.data)); });
}

py::tuple bound_number_strings(py::handle data, py::handle offsets, py::handle slots,
                               py::handle distinct_data, py::handle distinct_offsets, Index found,
                               py::handle out) {
  const Strings strings = as_strings(data, offsets, kRead);
  const Strings distinct = as_strings(distinct_data, distinct_offsets, kWrite);
  const Matrix table = as_dense(slots, kWrite), codes = as_dense(out, kWrite);
  require(table.width == sizeof(Slot), "a slot has sixteen bytes");
  require(codes.width == 4 && codes.count == strings.count, "expected one int32 for each string");
  const int status = without_gil([&] {
    return number_strings(strings, reinterpret_cast<Slot*>(table.data), table.count, distinct, &found,
                          reinterpret_cast<std::int32_t*>(codes.data));
  });
  return py::make_tuple(status, found);
}

int bound_parse_numbers(py::handle text, Index width, Byte separator, Byte point, py::handle columns,
                        py::handle marks, py::handle scratch, py::handle values, py::handle present,
                        py::handle gaps) {
  const Matrix bytes = as_dense(text, kRead), room = as_dense(scratch, kWrite);
  const Matrix numbers = as_matrix(values, kWrite), bits = as_matrix(present, kWrite);
  const Integers words = as_integers(columns), counts = as_integers(gaps, kWrite);
  const auto* asked = reinterpret_cast<const NumberColumn*>(words.data);
  require(room.width == 4 && reinterpret_cast<std::uintptr_t>(room.data) % 4 == 0, "expected uint32");
  require(words.size == 2 * numbers.count && bits.count == numbers.count && counts.size == numbers.count &&
              numbers.width % 8 == 0 && 64 * bits.width >= numbers.width,
          "the outputs differ in shape");
  const auto is_in_row = [width](NumberColumn one) { return one.position >= 0 && one.position < width; };
  require(width > 0 && std::all_of(asked, asked + numbers.count, is_in_row), "a column lies outside the row");
  const ParseNumbers task{bytes.data,
                          bytes.count * bytes.width,
                          width,
                          separator,
                          point,
                          asked,
                          as_integers(marks),
                          reinterpret_cast<Offset*>(room.data),
                          room.count,
                          numbers,
                          bits,
                          const_cast<Index*>(counts.data)};
  return without_gil([&] { return parse_numbers(task); });
}

bool bound_is_tidy(py::handle text, Byte separator, Byte quote) {
  const Matrix bytes = as_dense(text, kRead);
  const Index size = bytes.count * bytes.width;
  return without_gil([&] { return is_tidy(bytes.data, size, separator, quote) ? kOk : kDeclined; }) == kOk;
}

void bound_permute(Index size, py::handle keys, Index start, py::handle out) {
  const Integers words = as_integers(keys), rows = as_integers(out, kWrite);
  require(words.size == kShuffleKeys, "a shuffle has eight keys");
  require(size > 0 && size <= Index{1} << 60 && start >= 0 && start <= size - rows.size,
          "the positions lie outside the shuffle");
  std::uint32_t narrow[kShuffleKeys];
  std::transform(words.data, words.data + kShuffleKeys, narrow,
                 [](Index key) { return static_cast<std::uint32_t>(key); });
  without_gil([&] { return permute(size, narrow, start, rows.size, const_cast<Index*>(rows.data)), kOk; });
}

}  // namespace
}  // namespace fastframe

PYBIND11_MODULE(_native, module) {
  using namespace fastframe;
  py::class_<BoundJob>(module, "Job")
      .def(py::init<>())
      .def("unpack", &BoundJob::add_unpack)
      .def("copy_spans", &BoundJob::add_copy_spans)
      .def("run", &BoundJob::run);
  py::class_<BoundPool>(module, "Pool")
      .def(py::init<int>())
      .def("submit", &BoundPool::submit)
      .def("is_done", &BoundPool::is_done)
      .def("wait", &BoundPool::wait)
      .def("close", &BoundPool::close);
  module.def("interleave", &bound_interleave);
  module.def("hash_strings", &bound_hash_strings);
  module.def("number_strings", &bound_number_strings);
  module.def("parse_numbers", &bound_parse_numbers);
  module.def("is_tidy", &bound_is_tidy);
  module.def("permute", &bound_permute);
}
