// Streams, each with a thread of its own, and the events, modules and launches on them.
#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <memory>
#include <set>
#include <thread>

#include "runtime.h"

struct Stream {
    int device = current_device;
    // The first is the one that is running. An empty one ends the stream.
    std::deque<std::function<void()>> queue;
    // When the work so far would have ended.
    double seconds = 0;
};

namespace {
struct Mark {
    bool is_reached = false;
    double seconds = 0;
};

struct Event {
    int device = current_device;
    std::shared_ptr<Mark> last;
};

struct Function {
    int device;
    const Kernel *kernel;
    Signature signature;
};

struct Module {
    int device = current_device;
    CodeObject code;
    std::deque<Function> functions;
};

using Guard = std::unique_lock<std::mutex>;
auto &lock = *new std::mutex;
auto &changed = *new std::condition_variable;

// Nothing is freed, so a stale handle is never taken for a new one.
template <typename T>
auto &live = *new std::set<T *>;

template <typename T>
bool is_ours(T *handle) {
    const Guard guard(lock);
    return live<T>.contains(handle) && handle->device == current_device;
}

template <typename T>
Result create(T **handle, T *made) {
    const Guard guard(lock);
    live<T>.insert(*handle = made);
    return SUCCESS;
}

template <typename T>
Result destroy(T *handle) {
    const Guard guard(lock);
    REQUIRE(live<T>.erase(handle) == 1, INVALID_HANDLE)
    return SUCCESS;
}

void serve(Stream *stream) {
    for (Guard guard(lock);; stream->queue.pop_front(), changed.notify_all()) {
        changed.wait(guard, [=] { return !stream->queue.empty(); });
        const std::function<void()> work = stream->queue.front();
        if (!work) {
            return;
        }
        guard.unlock();
        work();
        apply_stuck_bits(stream->device);
        guard.lock();
    }
}

void wait_for(const std::shared_ptr<Mark> &mark) {
    Guard guard(lock);
    changed.wait(guard, [&] { return mark->is_reached; });
}

Result push(Stream *stream, std::function<void()> work) {
    REQUIRE(is_ours(stream), INVALID_HANDLE)
    const Guard guard(lock);
    stream->queue.push_back(std::move(work));
    changed.notify_all();
    return SUCCESS;
}
} // namespace

Result enqueue(Stream *stream, std::function<void()> work, size_t bytes) {
    return push(stream, [=] {
        work();
        stream->seconds += 1e-6 + double(bytes) / 50e9;
    });
}

EXPORT Result hipStreamCreateWithFlags(Stream **stream, unsigned flags) {
    REQUIRE(flags == 1, INVALID_VALUE)
    create(stream, new Stream);
    std::thread(serve, *stream).detach();
    return SUCCESS;
}

EXPORT Result hipStreamSynchronize(Stream *stream) {
    REQUIRE(is_ours(stream), INVALID_HANDLE)
    Guard guard(lock);
    changed.wait(guard, [=] { return stream->queue.empty(); });
    return has_fault("ecc", current_device) ? ECC_NOT_CORRECTABLE : SUCCESS;
}

EXPORT Result hipStreamQuery(Stream *stream) {
    REQUIRE(is_ours(stream), INVALID_HANDLE)
    const Guard guard(lock);
    return stream->queue.empty() ? SUCCESS : NOT_READY;
}

EXPORT Result hipStreamDestroy(Stream *stream) {
    hipStreamSynchronize(stream);
    const Result ended = push(stream, {});
    return ended == SUCCESS ? destroy(stream) : ended;
}

EXPORT Result hipDeviceSynchronize() {
    Guard guard(lock);
    changed.wait(guard, [] {
        return std::ranges::all_of(live<Stream>, [](Stream *it) {
            return it->device != current_device || it->queue.empty() || !it->queue.front();
        });
    });
    for (Stream *stream : live<Stream>) {
        if (stream->device == current_device) {
            stream->seconds = 0;
        }
    }
    return SUCCESS;
}

// The stand-in for RCCL queues its work by this.
EXPORT Result hipLaunchHostFunc(Stream *stream, void (*work)(void *), void *data) {
    return enqueue(stream, [=] { work(data); }, 1 << 20);
}

EXPORT Result hipEventCreateWithFlags(Event **event, unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE)
    return create(event, new Event);
}

EXPORT Result hipEventRecord(Event *event, Stream *stream) {
    REQUIRE(is_ours(event), INVALID_HANDLE)
    return push(stream, [stream, mark = event->last = std::make_shared<Mark>()] {
        const Guard guard(lock);
        *mark = {true, stream->seconds};
    });
}

EXPORT Result hipStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    REQUIRE(flags == 0 && is_ours(event) && event->last, INVALID_HANDLE)
    return push(stream, [stream, mark = event->last] {
        wait_for(mark);
        stream->seconds = std::max(stream->seconds, mark->seconds);
    });
}

EXPORT Result hipEventQuery(Event *event) {
    REQUIRE(is_ours(event) && event->last, INVALID_HANDLE)
    const Guard guard(lock);
    return event->last->is_reached ? SUCCESS : NOT_READY;
}

EXPORT Result hipEventSynchronize(Event *event) {
    REQUIRE(is_ours(event) && event->last, INVALID_HANDLE)
    wait_for(event->last);
    return SUCCESS;
}

EXPORT Result hipEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    REQUIRE(hipEventQuery(start) == SUCCESS && hipEventQuery(end) == SUCCESS, NOT_READY)
    *milliseconds = float((end->last->seconds - start->last->seconds) * 1e3);
    return SUCCESS;
}

EXPORT Result hipEventDestroy(Event *event) {
    return destroy(event);
}

EXPORT Result hipModuleLoadData(Module **module, const void *image) {
    REQUIRE(reinterpret_cast<uintptr_t>(image) % 8 == 0, INVALID_VALUE)
    const CodeObject code = read_code_object(image);
    REQUIRE(code.target == "amdgcn-amd-amdhsa--" TARGET, NO_BINARY_FOR_GPU)
    return create(module, new Module{current_device, code, {}});
}

EXPORT Result hipModuleGetFunction(Function **function, Module *module, const char *name) {
    REQUIRE(is_ours(module), INVALID_HANDLE)
    const Kernel *kernel = KERNELS;
    while (kernel->name && std::strcmp(kernel->name, name) != 0) {
        kernel++;
    }
    REQUIRE(kernel->name && module->code.kernels.contains(name), NOT_FOUND)
    const Signature &signature = module->code.kernels[name];
    REQUIRE(signature.lanes == LANES && signature.arguments.size() == kernel->count, NO_BINARY_FOR_GPU)
    for (unsigned i = 0; i < kernel->count; i++) {
        REQUIRE(signature.arguments[i].size == kernel->sizes[i], NO_BINARY_FOR_GPU)
    }
    return create(function, &module->functions.emplace_back(current_device, kernel, signature));
}

EXPORT Result hipModuleUnload(Module *module) {
    REQUIRE(is_ours(module), INVALID_HANDLE)
    for (Function &function : module->functions) {
        destroy(&function);
    }
    return destroy(module);
}

EXPORT Result hipModuleLaunchKernel(Function *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                                    unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                    Stream *stream, void **parameters, uintptr_t *extra) {
    REQUIRE(is_ours(function), INVALID_HANDLE)
    const auto &[arguments, most_threads, lanes] = function->signature;
    REQUIRE(blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1 && shared_bytes == 0, INVALID_VALUE)
    REQUIRE(blocks > 0 && threads > 0 && threads <= most_threads, INVALID_CONFIGURATION)
    REQUIRE(uint64_t(blocks) * threads <= UINT32_MAX, INVALID_CONFIGURATION)
    REQUIRE(!parameters && extra && extra[0] == 1 && extra[2] == 2 && extra[4] == 3, INVALID_VALUE)
    const std::string given(reinterpret_cast<char *>(extra[1]), *reinterpret_cast<size_t *>(extra[3]));
    REQUIRE(given.size() == arguments.back().offset + arguments.back().size, INVALID_VALUE)
    for (const Argument &argument : arguments) {
        void *address = nullptr;
        std::memcpy(&address, &given[argument.offset], argument.is_an_address ? sizeof address : 0);
        REQUIRE(!address || can_reach(address, 1), INVALID_VALUE)
    }
    return enqueue(stream, [=, own = *function] {
        std::vector<const void *> places;
        for (const Argument &argument : own.signature.arguments) {
            places.push_back(&given[argument.offset]);
        }
        stream->seconds += run_grid(own.device, blocks, threads, [&] { own.kernel->run(places.data()); });
    }, 0);
}
