// Threads that run gathers ahead of the training loop. They never take the GIL, so they keep working
// while the loop runs Python, and joining them cannot deadlock.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels.h"

namespace fastframe {

// All the kernel calls that fill one slab.
struct Job {
  std::vector<Unpack> unpacks;
  std::vector<CopySpans> copies;
  Status status = kOk;
  bool done = false;

  Status run() const {
    for (const Unpack& task : unpacks) {
      if (const Status failure = unpack(task)) return failure;
    }
    for (const CopySpans& task : copies) {
      if (const Status failure = copy_spans(task)) return failure;
    }
    return kOk;
  }
};

class Pool {
 public:
  ~Pool() {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      stopping_ = true;
    }
    submitted_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void add_thread() {
    threads_.emplace_back([this] { work(); });
  }

  void submit(Job* job) {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      job->done = false;
      queue_.push_back(job);
    }
    submitted_.notify_one();
  }

  // The caller takes queued jobs rather than sleep, so it counts as one more thread.
  Status wait(const Job* job) {
    std::unique_lock<std::mutex> lock(mutex_);
    while (!job->done) {
      if (queue_.empty()) {
        finished_.wait(lock);
      } else {
        run_next(lock);
      }
    }
    return job->status;
  }

  bool is_done(const Job* job) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return job->done;
  }

 private:
  void work() {
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      submitted_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
      if (stopping_) return;
      run_next(lock);
    }
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    Job* job = queue_.front();
    queue_.pop_front();
    lock.unlock();
    const Status status = job->run();
    lock.lock();
    job->status = status;
    job->done = true;
    finished_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable submitted_, finished_;
  std::deque<Job*> queue_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace fastframe
